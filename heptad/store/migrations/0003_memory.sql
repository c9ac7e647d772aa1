-- The warm tier. A scope is a tenant and a hash of one entity, or the tenant's shared facts.
CREATE TABLE heptad.memories (
    scope      text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    pinned     boolean NOT NULL,  -- a preference, which is recalled for every request
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    keys       bigint[] NOT NULL, -- hashes of its parts and terms, each with the scope, so no search meets another's rows
    fact       jsonb NOT NULL,
    PRIMARY KEY (scope, id)
);

CREATE INDEX memories_newest ON heptad.memories (scope, pinned, created_at);
CREATE INDEX memories_by_key ON heptad.memories USING gin (keys) WITH (fastupdate = off);
CREATE INDEX memories_by_expiry ON heptad.memories (expires_at) WHERE expires_at IS NOT NULL;

-- For each probe, the newest facts that have all its keys. With `scan`, the newest of the first so many.
CREATE FUNCTION heptad.probe_memories(probes jsonb) RETURNS SETOF text
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT (
        SELECT coalesce(json_agg(fact), '[]')::text FROM (
            SELECT fact FROM (
                SELECT fact, created_at FROM heptad.memories
                WHERE keys @> probe.keys AND scope || '' = probe.scope  -- so that the scope's index is not chosen
                  AND created_at >= to_timestamp(probe.since) AND (expires_at IS NULL OR expires_at > now())
                LIMIT probe.scan
            ) found ORDER BY created_at DESC LIMIT probe.most
        ) newest
    )
    FROM jsonb_to_recordset(probes) AS probe (scope text, keys bigint[], since float8, scan integer, most integer)
$$;

-- The runs that have stated or used an entity's fact, and the review that asks whether to share it.
CREATE TABLE heptad.citations (
    tenant text COLLATE "C" NOT NULL,
    id     text COLLATE "C" NOT NULL,
    run    text COLLATE "C" NOT NULL,
    scope  text COLLATE "C" NOT NULL,
    fact   jsonb NOT NULL,
    notice text,
    PRIMARY KEY (tenant, id, run)
);

CREATE INDEX citations_by_scope ON heptad.citations (scope);

-- A collection with a `model` also has a table heptad.vectors_ID, made when it is, since pgvector may be absent.
CREATE TABLE heptad.collections (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant      text COLLATE "C" NOT NULL,
    name        text COLLATE "C" NOT NULL,
    model       text,
    base_url    text,
    version     integer NOT NULL DEFAULT 0,
    passages    integer NOT NULL DEFAULT 0,
    terms       bigint NOT NULL DEFAULT 0,
    next_number integer NOT NULL DEFAULT 0,
    UNIQUE (tenant, name)
);

CREATE TABLE heptad.documents (
    collection integer NOT NULL,
    source     text COLLATE "C" NOT NULL,
    hash       text NOT NULL,
    PRIMARY KEY (collection, source)
);

CREATE TABLE heptad.passages (
    collection integer NOT NULL,
    number     integer NOT NULL,
    source     text COLLATE "C" NOT NULL,
    place      text NOT NULL,  -- its heading or page
    text       text NOT NULL,
    PRIMARY KEY (collection, number)
);

CREATE INDEX passages_by_source ON heptad.passages (collection, source);

CREATE TABLE heptad.postings (
    collection integer NOT NULL,
    term       text COLLATE "C" NOT NULL,
    postings   bytea NOT NULL,  -- little-endian, for each passage: int32 number, uint16 count, uint16 length
    PRIMARY KEY (collection, term)
);

ALTER TABLE heptad.postings ALTER postings SET STORAGE EXTERNAL;

-- Files on their way to a job, which may run on another machine.
CREATE TABLE heptad.uploads (
    batch      text COLLATE "C" NOT NULL,
    source     text COLLATE "C" NOT NULL,
    content    bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (batch, source)
);
