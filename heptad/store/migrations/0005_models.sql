-- Every version of the learned models. Which of them are in service is part of the central configuration.
CREATE TABLE heptad.models (
    tenant        text COLLATE "C" NOT NULL,
    kind          text NOT NULL,
    version       integer NOT NULL,
    agent         text NOT NULL,     -- * is every agent
    created_at    timestamptz NOT NULL DEFAULT now(),
    author        text NOT NULL,
    score         double precision NOT NULL,
    summary       text NOT NULL,
    objection     text,              -- to promoting it
    compared_with integer NOT NULL,  -- the version in service when it was trained, or 0
    checksum      text NOT NULL,
    evaluation    bytea NOT NULL,
    model         bytea NOT NULL,
    PRIMARY KEY (tenant, kind, version),
    UNIQUE (tenant, kind, agent, checksum, compared_with)
);
