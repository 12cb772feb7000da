-- Who is logged in to the dashboard. A row is of no use without the cookie, which only the browser has.
CREATE TABLE login (
    digest       bytea PRIMARY KEY,  -- SHA-256 of the cookie.
    sealed_token bytea NOT NULL,     -- The token that was typed, encrypted with the cookie as the key.
    expires_at   timestamptz NOT NULL
);
