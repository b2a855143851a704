
-- Schedules, and the history of jobs.

-- place is minus the run's moment in microseconds, and id is minus a rising number, so a job's latest row comes first.
CREATE TABLE beehive_private.job_runs (
    place            bigint NOT NULL,
    id               bigint NOT NULL,
    oldest_open      timestamptz NOT NULL,
    allowance        bigint NOT NULL,
    scheduled_at     timestamptz,
    missed_until     timestamptz,
    started_at       timestamptz,
    ended_at         timestamptz,
    token            bigint,
    attempt          integer,
    max_attempts     integer,
    earlier_failures integer,
    section          smallint NOT NULL,
    state            text NOT NULL,
    job              text COLLATE pg_catalog."C" NOT NULL,
    name             text COLLATE pg_catalog."C",
    node             text COLLATE pg_catalog."C",
    error            text,
    interruptions    integer,
    deadline         timestamptz,
    cancelled        boolean,
    CONSTRAINT job_runs_pkey PRIMARY KEY (job, section, place, id)
) USING heap WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE beehive_private.job_runs IS 'The rows of beehive_job_runs, and how far each job has got.';

-- What a decision reads is never compressed or stored out of line.
ALTER TABLE beehive_private.job_runs
    ALTER state SET STORAGE PLAIN,
    ALTER job SET STORAGE PLAIN,
    ALTER name SET STORAGE PLAIN,
    ALTER node SET STORAGE PLAIN;
SELECT pg_catalog.pg_extension_config_dump('beehive_private.job_runs', '');
CREATE INDEX job_runs_by_section ON beehive_private.job_runs (section);

CREATE FUNCTION beehive_private.may_read() RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'beehive_may_read';
COMMENT ON FUNCTION beehive_private.may_read IS 'True, or an error if the caller has no level.';

-- It is declared STABLE so that the planner may merge the view into a query, and use the index for one job.
CREATE FUNCTION beehive_private.attempt_state(job text, section smallint, place bigint, token bigint) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'beehive_attempt_state';
COMMENT ON FUNCTION beehive_private.attempt_state IS 'The state of an attempt that is recorded as running, going by its hold.';

CREATE VIEW beehive_job_runs AS
    SELECT job, scheduled_at, attempt, node,
           CASE WHEN state OPERATOR(pg_catalog.<>) 'running' THEN state
                ELSE beehive_private.attempt_state(job, section, place, token) COLLATE pg_catalog."default" END AS state,
           started_at, CASE WHEN attempt IS NOT NULL THEN ended_at END AS finished_at, error, name, missed_until
    FROM (SELECT * FROM beehive_private.job_runs) AS runs  -- With the table alone here, the view could be written to.
    WHERE beehive_private.may_read() AND state OPERATOR(pg_catalog.<>) 'watermark' AND section OPERATOR(pg_catalog.<>) ALL ('{6,7}');
COMMENT ON VIEW beehive_job_runs IS 'A row for each attempt at a job, and for each run or long gap that had none.';
GRANT SELECT ON beehive_job_runs TO PUBLIC;

CREATE FUNCTION beehive_job_claim(
    job text,
    schedule text,
    node text DEFAULT @extschema@.beehive_node_id(),
    time_zone text DEFAULT 'UTC',
    lease interval DEFAULT NULL,
    max_attempts integer DEFAULT 3,
    backoff interval DEFAULT '10 s',
    catch_up interval DEFAULT NULL,
    backfill boolean DEFAULT false,
    overlap boolean DEFAULT false,
    at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL,
    source text DEFAULT NULL
) RETURNS TABLE (name text, token bigint, scheduled_at timestamptz, attempt integer, next_at timestamptz, is_due boolean)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_claim IS
    'One row: the lock that the caller now holds if it is to run the job, or else NULLs, and when to ask again.';

CREATE FUNCTION beehive_job_times(
    schedule text,
    time_zone text DEFAULT 'UTC',
    after timestamptz DEFAULT NULL,
    count integer DEFAULT 5
) RETURNS SETOF timestamptz LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_times IS 'The next moments at which a schedule fires.';

CREATE FUNCTION beehive_job_forget(job text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_forget IS
    'Deletes the job''s history, so that its runs may run again. False while one of them is running.';
