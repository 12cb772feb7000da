-- API keys. A key is made and revoked, never changed or deleted: so counting tells an mta if it is up to date.
CREATE TABLE api_key (
    digest     bytea PRIMARY KEY,  -- SHA-256 of the token, which is random and so needs no slower hash.
    name       text NOT NULL,
    tenant     text NOT NULL,      -- '*' for a read-only key that sees every tenant.
    read_only  boolean NOT NULL,
    domains    text[] NOT NULL,
    classes    text[] NOT NULL,    -- In this and the next, the first is the default.
    routes     text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz,
    CHECK (read_only OR tenant <> '*')
);
CREATE UNIQUE INDEX ON api_key (name) WHERE revoked_at IS NULL;

-- The fingerprint of an address, or the one that the name of an erased suppression spells out.
CREATE FUNCTION named_fingerprint(address text) RETURNS bytea LANGUAGE sql STABLE PARALLEL SAFE
    RETURN CASE WHEN address ~ '^[0-9a-f]{64}@erased\.invalid$' THEN decode(left(address, 64), 'hex')
                ELSE fingerprint(address) END;
