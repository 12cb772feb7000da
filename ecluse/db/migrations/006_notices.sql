-- The outbox of failure notices. A row is written in the commit that ends its delivery, and removed in the
-- one that queues the notice, so there is exactly one whichever process stops.
CREATE TABLE notice (
    delivery bigint NOT NULL,
    due_at   timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000);
CREATE INDEX ON notice (due_at);

CREATE FUNCTION want_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO notice (delivery)
    SELECT id FROM changed
    WHERE state IN ('failed', 'expired', 'skipped') AND (SELECT notify FROM content WHERE id = changed.content);
    RETURN NULL;
END $$;

CREATE TRIGGER want_notices AFTER INSERT ON ended REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION want_notices();
