-- Counts that cost the same whatever the size of the queue. Every statement that changes waiting or
-- ended appends to tally_delta, so no writer waits for a counter. The janitor folds the deltas into
-- tally, and what ended over six minutes ago into total.

CREATE TABLE tally_delta (
    lane      bigint NOT NULL,
    state     text NOT NULL,
    at        timestamptz NOT NULL,  -- The minute in which queued mail is due; the second in which it ended.
    n         bigint NOT NULL,
    first_due timestamptz,           -- Set when mail was queued: this is how other mtas hear of it.
    xid       xid8 NOT NULL DEFAULT pg_current_xact_id(),
    noted_at  timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000,
        autovacuum_vacuum_cost_delay = 0);

CREATE TABLE tally (
    state text NOT NULL,
    lane  bigint NOT NULL,
    at    timestamptz NOT NULL,
    n     bigint NOT NULL,
    PRIMARY KEY (state, lane, at)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000);
CREATE INDEX ON tally (at) WHERE state <> 'queued';

CREATE TABLE total (
    day    date NOT NULL,  -- In UTC, like the partitions.
    tenant text NOT NULL,
    state  text NOT NULL,
    n      bigint NOT NULL,
    PRIMARY KEY (day, tenant, state)
);

-- To be summed: a lane, state and time may have several rows, some of them negative.
CREATE VIEW tallies AS
    SELECT lane, state, at, n FROM tally
    UNION ALL
    SELECT lane, state, at, n FROM tally_delta;

CREATE FUNCTION tally_waiting() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tally_delta (lane, state, at, n, first_due)
    SELECT lane, 'queued', date_bin('1 minute', due_at, 'epoch'), count(*) * TG_ARGV[0]::int,
           CASE WHEN TG_OP = 'INSERT' THEN min(due_at) END
    FROM changed GROUP BY 1, 3;
    RETURN NULL;
END $$;

CREATE FUNCTION tally_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tally_delta (lane, state, at, n)
    SELECT lane, state, date_bin('1 second', ended_at, 'epoch'), count(*) * TG_ARGV[0]::int
    FROM changed GROUP BY 1, 2, 3;
    RETURN NULL;
END $$;

CREATE TRIGGER tally_in AFTER INSERT ON waiting REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION tally_waiting(1);
CREATE TRIGGER tally_out AFTER DELETE ON waiting REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION tally_waiting('-1');
CREATE TRIGGER tally_in AFTER INSERT ON ended REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION tally_ended(1);
CREATE TRIGGER tally_out AFTER DELETE ON ended REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION tally_ended('-1');
