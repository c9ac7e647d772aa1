CREATE TABLE heptad.runs (
    tenant        text COLLATE "C" NOT NULL,
    id            text COLLATE "C" NOT NULL,
    agent         text NOT NULL,
    definition    text NOT NULL,
    status        text NOT NULL,
    reason        text NOT NULL,
    end_user      text,
    conversation  text COLLATE "C",  -- a hash of the user and the conversation's name
    turn          integer,
    parent        text,
    created_at    timestamptz NOT NULL,
    ended_at      timestamptz NOT NULL,
    input_tokens  bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost          double precision NOT NULL,
    request       text NOT NULL,     -- a hash, to tell a repeated request from a reused id
    version       integer NOT NULL,  -- the number of events
    journal       bytea NOT NULL,    -- JSON lines with real values; jsonb would refuse NUL and reorder keys
    PRIMARY KEY (tenant, id)
) WITH (toast_tuple_target = 8160);  -- a usual journal stays in its row, uncompressed

CREATE INDEX runs_by_time ON heptad.runs (tenant, created_at);
CREATE INDEX runs_by_turn ON heptad.runs (conversation, turn) WHERE turn IS NOT NULL;

CREATE TABLE heptad.definitions (
    id         text PRIMARY KEY,
    definition bytea NOT NULL
);

CREATE TABLE heptad.configs (
    version    integer PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    author     text NOT NULL,
    config     bytea NOT NULL
);
