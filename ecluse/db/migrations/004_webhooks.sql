-- The endpoints that some mta is configured with. Their URLs and secrets stay in the configuration.
CREATE TABLE webhook (
    id         text PRIMARY KEY,  -- A hash of its URL and its tenant.
    tenant     text,              -- NULL: every tenant.
    types      text[] NOT NULL,
    seen_at    timestamptz NOT NULL DEFAULT now(),
    busy_until timestamptz NOT NULL DEFAULT now(),  -- An mta is posting to it, or it rests after a failure.
    failures   integer NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- The outbox. A row is written in the commit that stores the result, and removed once it has been taken.
CREATE TABLE webhook_event (
    webhook   text NOT NULL,
    id        bigint GENERATED ALWAYS AS IDENTITY,
    at        timestamptz NOT NULL DEFAULT now(),
    type      text NOT NULL,
    tenant    text NOT NULL,
    recipient text NOT NULL,
    delivery  bigint,  -- This and the next are NULL for an unsubscribe, which has a topic instead.
    content   bigint,
    topic     text,
    cause     text,
    reply     text,
    PRIMARY KEY (webhook, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 20000, vacuum_truncate = off);
CREATE INDEX ON webhook_event (at);

CREATE FUNCTION webhooks_for(type text, of_tenant text) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT id FROM webhook WHERE type = ANY (types) AND (tenant IS NULL OR tenant = of_tenant)
$$;

CREATE FUNCTION announce_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM webhook) THEN
        INSERT INTO webhook_event (webhook, type, tenant, recipient, delivery, content, cause, reply)
        SELECT hook, state, tenant, recipient, changed.id, content, cause, reply
        FROM changed,
             LATERAL (SELECT tenant FROM lane WHERE id = changed.lane LIMIT 1) AS owner,
             webhooks_for(state, tenant) AS hook;
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION announce_interrupted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO webhook_event (webhook, type, tenant, recipient, delivery, content, cause, reply)
    SELECT hook, 'interrupted', tenant, NEW.recipient, NEW.id, NEW.content, NEW.cause, NEW.reply
    FROM lane, webhooks_for('interrupted', tenant) AS hook WHERE lane.id = NEW.lane;
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER INSERT ON ended REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION announce_ended();
-- By row: a statement's trigger that sees its rows cannot name a column, and would run for each hand-over.
CREATE TRIGGER announce AFTER UPDATE OF interrupted_at ON sending FOR EACH ROW
    WHEN (OLD.interrupted_at IS NULL AND NEW.interrupted_at IS NOT NULL)
    EXECUTE FUNCTION announce_interrupted();
