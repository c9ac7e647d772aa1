CREATE TABLE heptad.runs (
    tenant           text COLLATE "C" NOT NULL,
    id               text COLLATE "C" NOT NULL,
    app              text NOT NULL,
    agent            text NOT NULL,
    agent_version    text NOT NULL,
    definition       text NOT NULL,
    task             text NOT NULL,
    status           text NOT NULL,
    reason           text NOT NULL,
    end_user         text,
    conversation     text COLLATE "C",  -- a hash of the user and the conversation's name
    turn             integer,
    parent           text,
    created_at       timestamptz NOT NULL,
    ended_at         timestamptz NOT NULL,
    input_tokens     bigint NOT NULL,
    output_tokens    bigint NOT NULL,
    cost             double precision NOT NULL,
    model_turns      integer NOT NULL,
    calls            integer NOT NULL,
    checks_required  integer NOT NULL,
    checks_ran       integer NOT NULL,
    reaction         text,              -- what its message says of the turn before: thanks or repeat
    checked          boolean,           -- from here to topic is the run's report
    tool_efficiency  real,
    memory_relevance real,
    root_cause       text NOT NULL,
    failed_tool      text,
    error_code       text,
    confidence       real,
    handed_off       boolean NOT NULL,
    topic            text NOT NULL,
    has_lesson       boolean NOT NULL,
    words            text COLLATE "C" NOT NULL,  -- what a search looks in
    request          text NOT NULL,     -- a hash, to tell a repeated request from a reused id
    version          integer NOT NULL,  -- the number of events
    journal          bytea NOT NULL,    -- JSON lines with real values; jsonb would refuse NUL and reorder keys
    PRIMARY KEY (tenant, id)
) WITH (
    toast_tuple_target = 8160,  -- a usual journal stays in its row, uncompressed
    autovacuum_vacuum_insert_scale_factor = 0.01  -- an index can stand in only for rows that a vacuum has seen
);

-- Lists, searches and the failure report read only indexes, since rows are wide.
CREATE INDEX runs_by_time ON heptad.runs (tenant, created_at) INCLUDE (id, agent, status, words);
CREATE INDEX runs_by_agent ON heptad.runs (tenant, agent, created_at);
CREATE INDEX runs_by_turn ON heptad.runs (conversation, turn) WHERE turn IS NOT NULL;
CREATE INDEX runs_unsuccessful ON heptad.runs (tenant, status, created_at)
    INCLUDE (id, agent, task, reason, root_cause, failed_tool, error_code) WHERE status <> 'succeeded';
CREATE INDEX runs_with_lessons ON heptad.runs (tenant, created_at) WHERE has_lesson;
CREATE INDEX runs_handed_off ON heptad.runs (tenant, topic) WHERE handed_off;

-- It may arrive before its run is archived.
CREATE TABLE heptad.feedback (
    tenant   text COLLATE "C" NOT NULL,
    run      text COLLATE "C" NOT NULL,
    success  boolean NOT NULL,
    note     text NOT NULL,
    author   text NOT NULL,
    given_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, run)
);

CREATE INDEX feedback_by_time ON heptad.feedback (given_at);

-- `good` is null where nothing but the run's own word says how it went.
CREATE VIEW heptad.outcomes AS
SELECT run.tenant, run.id,
       coalesce(feedback.success, run.checked, following.reaction = 'thanks') AS good,
       following.reaction = 'thanks' AS thanked
FROM heptad.runs run
LEFT JOIN heptad.feedback ON (feedback.tenant, feedback.run) = (run.tenant, run.id)
LEFT JOIN heptad.runs following ON following.conversation = run.conversation AND following.turn = run.turn + 1;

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
