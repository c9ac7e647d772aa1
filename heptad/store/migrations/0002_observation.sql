-- One row a run and no payloads. The archiver makes a partition for each week, and drops those past retention.
CREATE TABLE heptad.audited_runs (
    tenant        text COLLATE "C" NOT NULL,
    run           text COLLATE "C" NOT NULL,
    conversation  text,
    agent         text NOT NULL,
    agent_version text NOT NULL,
    created_at    timestamptz NOT NULL,
    ended_at      timestamptz NOT NULL,
    events        text NOT NULL  -- JSON: [type, milliseconds since created_at, call, step, subject, detail] each
) PARTITION BY RANGE (ended_at);

CREATE INDEX audited_runs_by_id ON heptad.audited_runs (tenant, run);

CREATE VIEW heptad.audit AS
SELECT tenant, run, conversation, agent, agent_version, ended_at,
       (number - 1)::integer AS position,
       created_at + (event ->> 1)::bigint * interval '1 millisecond' AS at,
       event ->> 0 AS type,
       run || ':' || nullif(event ->> 3, '0') AS action,
       nullif(event ->> 4, '') AS subject,
       nullif(event ->> 5, '') AS detail,
       md5(tenant || ':' || split_part(run, '~', 1)) AS trace_id,
       left(md5(tenant || ':' || run || ':' || coalesce(event ->> 2, '0')), 16) AS span_id
FROM heptad.audited_runs, jsonb_array_elements(events::jsonb) WITH ORDINALITY AS each (event, number);

-- Sums over ended runs, by the minute, by the hour, and for all time (a `span_s` of 0).
CREATE TABLE heptad.tallies (
    span_s  integer NOT NULL,
    tenant  text COLLATE "C" NOT NULL,
    at      bigint NOT NULL,  -- the span's start, in seconds since 1970
    agent   text COLLATE "C" NOT NULL,
    version text COLLATE "C" NOT NULL,
    name    text COLLATE "C" NOT NULL,
    label   text COLLATE "C" NOT NULL,
    value   double precision NOT NULL,
    PRIMARY KEY (span_s, tenant, at, agent, version, name, label)
) WITH (fillfactor = 70);
