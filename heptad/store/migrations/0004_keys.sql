CREATE TABLE heptad.api_keys (
    hash       text PRIMARY KEY,  -- BLAKE3; the key itself is never stored
    tenant     text COLLATE "C" NOT NULL,
    role       text NOT NULL,
    name       text NOT NULL,
    created_at timestamptz NOT NULL,
    revoked_at timestamptz
);
