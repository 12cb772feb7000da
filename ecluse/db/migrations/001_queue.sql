-- The queue. A delivery is one row, in exactly one of waiting, sending and ended; queue.sql moves it.

-- Contents and deliveries take their ids in blocks, so that accepting mail is one statement.
CREATE SEQUENCE id_blocks;
CREATE SEQUENCE claims;

-- Addresses are compared without ASCII case, whatever the locale of the database.
CREATE FUNCTION folded(address text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN lower(address COLLATE "C");
CREATE FUNCTION fingerprint(address text) RETURNS bytea
    LANGUAGE sql STABLE PARALLEL SAFE RETURN sha256(convert_to(folded(address), 'UTF8'));

-- What is sent: stored once for a message or a campaign, however many recipients it has.
CREATE TABLE content (
    id          bigint PRIMARY KEY,
    accepted_at timestamptz NOT NULL DEFAULT now(),
    review_at   timestamptz NOT NULL DEFAULT now(),  -- When retention last had a reason to keep it.
    notify      boolean NOT NULL DEFAULT false,      -- The sender wants a notice on failure.
    personalised boolean NOT NULL DEFAULT false,     -- A campaign: each delivery has its own Message-ID.
    deadline    timestamptz,                         -- The sender's own expires_at, which no retry outlives.
    tenant      text NOT NULL,
    sender      text NOT NULL,
    message_id  text COLLATE "C" NOT NULL,
    topic       text NOT NULL DEFAULT '',
    tags        text[],
    body        bytea                                -- NULL once retention has removed it.
) WITH (toast_tuple_target = 8160);
-- A body that does not fit its page is compressed, but only with lz4: the default method costs more than
-- writing it whole.
DO $$ BEGIN
    ALTER TABLE content ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    ALTER TABLE content ALTER body SET STORAGE EXTERNAL;
END $$;
CREATE INDEX ON content (message_id);
CREATE INDEX ON content (review_at) WHERE body IS NOT NULL;
CREATE INDEX ON content (review_at) WHERE body IS NULL;
CREATE INDEX ON content USING gin (tags) WHERE tags IS NOT NULL;

-- Deliveries that wait for the same things. Retries have lanes of their own, and so has mail that
-- must leave from one public id, so that a lane is always held or free as a whole.
CREATE TABLE lane (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    route       text NOT NULL,
    domain      text COLLATE "C" NOT NULL,
    tenant      text NOT NULL,
    class       smallint NOT NULL,
    retry       boolean NOT NULL,
    public_id   text NOT NULL,  -- Empty if any will do.
    held_until  timestamptz,    -- A limit, a pause or a resting MX held it until then.
    wait_reason text,           -- Why it was last parked (a verdict), in words, and until when.
    wait_detail text,
    wait_until  timestamptz,
    UNIQUE (domain, route, tenant, class, retry, public_id)
) WITH (fillfactor = 70);

-- Autovacuum's default waits for a fifth of a table to be dead: too late for a long queue.
CREATE TABLE waiting (
    id         bigint PRIMARY KEY,
    lane       bigint NOT NULL,
    content    bigint NOT NULL,
    due_at     timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    attempts   integer NOT NULL DEFAULT 0,
    setbacks   integer NOT NULL DEFAULT 0,  -- Tries in a row that failed and used no attempt.
    recipient  text NOT NULL,
    variables  bytea,
    cause      text,
    reply      text
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 20000, vacuum_truncate = off);
CREATE INDEX ON waiting (lane, due_at, id);
CREATE INDEX ON waiting (expires_at);
CREATE INDEX ON waiting (content);
CREATE INDEX ON waiting (folded(recipient));

-- Mail in flight, and interrupted mail, which keeps its claim so that a late result still lands.
-- No index but the key, and room in each page: the hand-over mark must stay a HOT update.
CREATE TABLE sending (
    LIKE waiting,
    claim          bigint NOT NULL DEFAULT nextval('claims'),
    host           bigint NOT NULL,
    handed         boolean NOT NULL DEFAULT false,
    interrupted_at timestamptz CHECK (handed OR interrupted_at IS NULL),
    PRIMARY KEY (id)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);

-- The history is in daily partitions, which retention drops whole.
CREATE TABLE ended (
    id         bigint NOT NULL,
    lane       bigint NOT NULL,
    content    bigint NOT NULL,
    due_at     timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    ended_at   timestamptz NOT NULL DEFAULT now(),
    attempts   integer NOT NULL,
    state      text NOT NULL,  -- delivered, failed, expired, skipped or cancelled
    recipient  text NOT NULL,
    variables  bytea,
    cause      text,
    reply      text,
    public_id  text,           -- The path of a success. Refusals have theirs in refusal.
    mx         text,
    address    text
) PARTITION BY RANGE (ended_at);
CREATE INDEX ON ended (id);
CREATE INDEX ON ended (content);
CREATE INDEX ON ended (lane);
CREATE INDEX ON ended (folded(recipient));
CREATE INDEX ON ended (state, ended_at) WHERE state <> 'delivered';

-- Every try that did not succeed.
CREATE TABLE refusal (
    delivery  bigint NOT NULL,
    at        timestamptz NOT NULL DEFAULT now(),
    public_id text NOT NULL,
    mx        text NOT NULL,
    address   text NOT NULL,
    step      text NOT NULL,
    outcome   text NOT NULL,
    cause     text NOT NULL,
    reply     text NOT NULL
) PARTITION BY RANGE (at);
CREATE INDEX ON refusal (delivery);
CREATE INDEX ON refusal (at);

CREATE VIEW delivery AS
    SELECT id, lane, content, due_at, expires_at, NULL::timestamptz AS ended_at, attempts,
           'queued' AS state, recipient, cause, reply
    FROM waiting
    UNION ALL
    SELECT id, lane, content, due_at, expires_at, interrupted_at, attempts,
           CASE WHEN interrupted_at IS NULL THEN 'sending' ELSE 'interrupted' END, recipient, cause, reply
    FROM sending
    UNION ALL
    SELECT id, lane, content, due_at, expires_at, ended_at, attempts, state, recipient, cause, reply
    FROM ended;

-- A running mta. Once its lease ends, the others recover its claims.
CREATE TABLE host (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    identity   text NOT NULL,  -- The same after a restart.
    name       text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    public_ids jsonb NOT NULL DEFAULT '{}',  -- By route.
    children   jsonb NOT NULL DEFAULT '[]'
);

CREATE TABLE idempotency (
    tenant     text NOT NULL,
    key        text NOT NULL,
    digest     bytea NOT NULL,
    receipt    bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, key)
);
CREATE INDEX ON idempotency (created_at);

CREATE TABLE suppression (
    fingerprint bytea NOT NULL,
    tenant      text NOT NULL DEFAULT '',  -- Empty: every tenant.
    topic       text NOT NULL DEFAULT '',  -- Empty: every topic.
    -- recipient, mailbox_full and manual stop all mail; unsubscribe and complaint spare transactional mail.
    reason      text NOT NULL,
    address     text,                      -- NULL once erased.
    detail      text NOT NULL DEFAULT '',
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz,
    PRIMARY KEY (fingerprint, tenant, topic, reason)
);

-- Why an address may not be sent this content, or no row.
CREATE FUNCTION suppressions(recipient text, of_tenant text, class smallint, of_content bigint)
    RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT s.reason FROM suppression s
    WHERE s.fingerprint = fingerprint(recipient)
      AND s.tenant IN ('', of_tenant)
      AND (s.expires_at IS NULL OR s.expires_at > now())
      AND (class <> 0 OR s.reason NOT IN ('unsubscribe', 'complaint'))
      AND (s.topic = '' OR s.topic = (SELECT topic FROM content WHERE id = of_content))
$$;

-- Days on which a mailbox was full.
CREATE TABLE strike (
    fingerprint bytea PRIMARY KEY,
    days        integer NOT NULL,
    last_at     timestamptz NOT NULL
);
