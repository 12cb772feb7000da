-- statd's tables have a schema of their own, so that they can share a database with a queue.
CREATE SCHEMA statd;

-- One row. The epoch is a key so that a write can hold off a takeover without holding off a renewal.
CREATE TABLE statd.lead (
    epoch bigint PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
INSERT INTO statd.lead VALUES (0, '-infinity');

-- Every version of the operator's rules. Version 0 has none.
CREATE TABLE statd.revision (
    version bigint PRIMARY KEY,
    rules json NOT NULL,
    undo_to bigint REFERENCES statd.revision,
    at timestamptz NOT NULL DEFAULT now(),
    author text NOT NULL,
    action text NOT NULL,
    changes text[] NOT NULL
);
INSERT INTO statd.revision (version, rules, author, action, changes) VALUES (0, '[]', '', '', '{}');

-- What each capped budget granted, by minute since the epoch.
CREATE TABLE statd.ledger (
    minute bigint,
    name text COLLATE "C",
    count bigint NOT NULL CHECK (count >= 0),
    -- Which write stored the count: one that was given up on may still arrive after its successor.
    epoch bigint NOT NULL,
    write bigint NOT NULL,
    PRIMARY KEY (minute, name)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);

-- How far each public id has climbed its ladder.
CREATE TABLE statd.warmup (
    name text PRIMARY KEY,
    state bytea NOT NULL
);
