-- A campaign is a content that takes recipients over many requests. It outlives its content only until
-- the janitor has removed its addresses, in chunks.
CREATE TABLE campaign (
    id           bigint PRIMARY KEY,  -- That of its content.
    tenant       text NOT NULL,
    name         text NOT NULL,
    digest       bytea NOT NULL,      -- Of the request, to tell a repeat from another campaign.
    class        smallint NOT NULL,
    route        text NOT NULL,
    variables    text[] NOT NULL,     -- What its templates need from each row.
    variants     bytea NOT NULL,      -- Their names and weights, in order, as JSON.
    send_at      timestamptz,
    expires_at   timestamptz,
    recipients   bigint NOT NULL DEFAULT 0,
    created_at   timestamptz NOT NULL DEFAULT now(),
    cancelled_at timestamptz,
    UNIQUE (tenant, name)
);

-- Who has been queued, written in the same commit as their delivery.
CREATE TABLE campaign_address (
    campaign    bigint NOT NULL,
    fingerprint uuid NOT NULL,
    variant     smallint NOT NULL,
    PRIMARY KEY (campaign, fingerprint)
);

-- Half a fingerprint is plenty within one campaign, and a uuid is the quickest type to index it as.
CREATE FUNCTION short_fingerprint(address text) RETURNS uuid
    LANGUAGE sql STABLE PARALLEL SAFE RETURN encode(substring(fingerprint(address) FOR 16), 'hex')::uuid;
