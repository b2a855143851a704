
-- What 0.3.0 changed. A database that comes from 0.1.0 lacks what is dropped only IF EXISTS.

-- First, since ALTER TABLE and CREATE INDEX call it, and a new container image lacks its library.
DROP EVENT TRIGGER IF EXISTS beehive_protect_tables;
DROP FUNCTION IF EXISTS beehive_private.protect_tables();

DROP INDEX IF EXISTS beehive_private.entries_by_name, beehive_private.entries_by_node;
CREATE INDEX entries_by_name ON beehive_private.entries (name, lane, place) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));
CREATE INDEX entries_by_node ON beehive_private.entries (node_key, holder_key) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));

-- Recall.
ALTER TABLE beehive_private.entries ADD COLUMN job_timeout bigint, ADD COLUMN recalled_at timestamptz, ADD COLUMN recall_reason text;
ALTER TABLE beehive_private.entries ALTER recall_reason SET STORAGE PLAIN;
CREATE FUNCTION beehive_recall(
    name text,
    node text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807,
    reason text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_recall IS
    'Keeps the lock''s holds, or those of this node or token, from being renewed. Returns how many.';
ALTER FUNCTION beehive_private.list_locks RENAME TO list_locks_old;
CREATE FUNCTION beehive_private.list_locks() RETURNS TABLE (
    name text, state text, node text, thread text, mode text, token bigint, hold_count integer,
    acquired_at timestamptz, renewed_at timestamptz, expires_at timestamptz, lease interval,
    description text, metadata jsonb, role text, client_addr inet, application_name text, pid integer, permits integer,
    free_since timestamptz, job_state text, weight integer, is_path boolean, recalled_at timestamptz
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_locks';
COMMENT ON FUNCTION beehive_private.list_locks IS 'The rows of beehive_locks.';
CREATE OR REPLACE VIEW @extschema@.beehive_locks AS SELECT * FROM beehive_private.list_locks();
CREATE OR REPLACE VIEW @extschema@.beehive_held_locks AS
    SELECT * FROM beehive_private.list_locks() WHERE state OPERATOR(pg_catalog.=) 'held';
CREATE OR REPLACE VIEW @extschema@.beehive_nodes AS
    SELECT node, pg_catalog.count(*) FILTER (WHERE is_held) AS holds, pg_catalog.max(at) AS last_seen_at
    FROM (
        SELECT node, state OPERATOR(pg_catalog.=) 'held' AS is_held, renewed_at AS at
        FROM beehive_private.list_locks() WHERE node IS NOT NULL
        UNION ALL
        SELECT node, false, at FROM beehive_private.list_heartbeats()
    ) AS signs
    GROUP BY node;
DROP FUNCTION beehive_private.list_locks_old();
COMMENT ON VIEW @extschema@.beehive_events IS
    'Takeovers, recalls, forced unlocks and evictions. node, thread and token are the loser''s.';

-- These describe one cluster, so they are not dumped. See src/store/failover.rs.
CREATE SEQUENCE beehive_private.lease_ceiling MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.lease_ceiling IS 'The longest lease in use, by which a promoted standby pauses.';
CREATE SEQUENCE beehive_private.promoted_at MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promoted_at IS 'The moment and the timeline of the latest promotion.';
CREATE SEQUENCE beehive_private.promotion_pause MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promotion_pause IS 'The pause after that promotion, in microseconds.';

CREATE FUNCTION beehive_end_quiet() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_end_quiet IS
    'Ends the pause after a promotion, for a caller who knows that nothing was lost. False if there was none.';

CREATE PROCEDURE beehive_attend(
    node text DEFAULT @extschema@.beehive_node_id(),
    held bigint[] DEFAULT NULL,
    wait interval DEFAULT NULL,
    INOUT news jsonb DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_attend IS
    'Renews all that the node has, takes the locks whose turn has come, and waits until its holds are others than held.';

-- A retention of 0 is what marks the hold of a scheduled attempt, and 0.2.0's beehive_job_extend overwrote it.
DO $$
DECLARE
    given_role constant text := pg_catalog.current_setting('session_replication_role');
BEGIN
    PERFORM pg_catalog.set_config('session_replication_role', 'replica', true);
    UPDATE beehive_private.entries AS hold SET job_retention = 0
    FROM beehive_private.job_runs AS attempt
    WHERE attempt.section OPERATOR(pg_catalog.=) 1 AND attempt.state OPERATOR(pg_catalog.=) 'running'
        AND hold.name OPERATOR(pg_catalog.=) attempt.name AND hold.token OPERATOR(pg_catalog.=) attempt.token
        AND hold.job_retention OPERATOR(pg_catalog.<>) 0;
    PERFORM pg_catalog.set_config('session_replication_role', given_role, true);
END $$;

-- Control over scheduled jobs.
ALTER TABLE beehive_private.job_runs
    ADD COLUMN interruptions integer, ADD COLUMN deadline timestamptz, ADD COLUMN cancelled boolean;
CREATE INDEX job_runs_by_section ON beehive_private.job_runs (section);

CREATE FUNCTION beehive_private.attempt_state(job text, section smallint, place bigint, token bigint) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'beehive_attempt_state';
COMMENT ON FUNCTION beehive_private.attempt_state IS 'The state of an attempt that is recorded as running, going by its hold.';

CREATE OR REPLACE VIEW @extschema@.beehive_job_runs AS
    SELECT job, scheduled_at, attempt, node,
           CASE WHEN state OPERATOR(pg_catalog.<>) 'running' THEN state
                ELSE beehive_private.attempt_state(job, section, place, token) COLLATE pg_catalog."default" END AS state,
           started_at, CASE WHEN attempt IS NOT NULL THEN ended_at END AS finished_at, error, name, missed_until
    FROM (SELECT * FROM beehive_private.job_runs) AS runs  -- With the table alone here, the view could be written to.
    WHERE beehive_private.may_read() AND state OPERATOR(pg_catalog.<>) 'watermark' AND section OPERATOR(pg_catalog.<>) ALL ('{6,7}');
COMMENT ON VIEW @extschema@.beehive_job_runs IS 'A row for each attempt at a job, and for each run or long gap that had none.';
DROP FUNCTION beehive_private.is_abandoned;

-- These get more arguments, which makes them other functions to PostgreSQL.
DO $$
DECLARE
    dependents text;
BEGIN
    DROP FUNCTION
        @extschema@.beehive_job_claim(text, text, text, text, interval, integer, interval, interval, boolean, boolean, timestamptz),
        @extschema@.beehive_job_fail(text, text, bigint, text);
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS dependents = PG_EXCEPTION_DETAIL;
    RAISE 'cannot update beehive while other objects depend on functions that it replaces' USING ERRCODE = '2BP01',
        DETAIL = dependents,
        HINT = 'Drop those objects, run the update, and create them again as they were.';
END $$;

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

CREATE FUNCTION beehive_job_fail(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    token bigint DEFAULT -9223372036854775807,
    error text DEFAULT NULL,
    interrupted boolean DEFAULT false
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_fail IS
    'Records the failure, and lets the job be tried again. False if its lock is no longer the caller''s.';

-- The first five columns are overwritten in place, so that a claim that changes nothing else takes no transaction id.
CREATE TABLE beehive_private.schedules (
    claimed_at   timestamptz NOT NULL,
    claimant     bigint NOT NULL,
    other_at     timestamptz NOT NULL,
    current_at   timestamptz NOT NULL,
    replaced_at  timestamptz NOT NULL,
    id           bigint NOT NULL,
    allowance    bigint NOT NULL,
    retired      boolean NOT NULL,
    announced    timestamptz,
    announced_at timestamptz,
    paused_at    timestamptz,
    job          text COLLATE pg_catalog."C" NOT NULL,
    schedule     text,
    time_zone    text NOT NULL,
    replaced     text NOT NULL,
    source       text,
    reason       text,
    CONSTRAINT schedules_pkey PRIMARY KEY (job, id)
) USING heap WITH (vacuum_truncate = false);
COMMENT ON TABLE beehive_private.schedules IS 'What the callers of each job have declared, and whether it is paused.';
ALTER TABLE beehive_private.schedules ALTER job SET STORAGE PLAIN;
SELECT pg_catalog.pg_extension_config_dump('beehive_private.schedules', '');

CREATE FUNCTION beehive_private.list_schedules() RETURNS TABLE (
    job text, schedule text, time_zone text, state text, next_at timestamptz, last_run_at timestamptz, last_state text,
    last_success_at timestamptz, last_claimed_at timestamptz, reason text, source text
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_schedules';
COMMENT ON FUNCTION beehive_private.list_schedules IS 'The rows of beehive_schedules.';

CREATE VIEW beehive_schedules AS SELECT * FROM beehive_private.list_schedules();
COMMENT ON VIEW beehive_schedules IS 'A row for each job that has been claimed: its schedule, its state and its latest run.';
GRANT SELECT ON beehive_schedules TO PUBLIC;

CREATE FUNCTION beehive_job_pause(job text, reason text DEFAULT NULL) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_pause IS 'Skips the job''s runs until it is resumed. False if it was paused already.';

CREATE FUNCTION beehive_job_resume(job text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_resume IS 'Ends the job''s pause. False if it had none.';

CREATE FUNCTION beehive_job_trigger(job text, scheduled_at timestamptz DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_trigger IS
    'Asks for a run now, or for one more attempt at a run that has not succeeded. Returns the run''s name.';

CREATE FUNCTION beehive_job_cancel(job text, reason text DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_cancel IS 'Recalls the job''s running attempts, which are not retried. Returns how many.';

CREATE FUNCTION beehive_job_triggered() RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_triggered IS 'The jobs that have a triggered run that is not over, for their hosts to claim.';

CREATE FUNCTION beehive_job_retire(job text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_retire IS 'Takes a job out of beehive_schedules until its next claim, and keeps its history.';

-- The history of holds.
ALTER TABLE beehive_private.entries ADD waited bigint;

-- The holds that have ended. Each row's place is one below that of the row before it.
CREATE TABLE beehive_private.past_holds (
    place       bigint NOT NULL,
    token       bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    ended_at    timestamptz NOT NULL,
    waited      interval NOT NULL,
    name        text COLLATE pg_catalog."C" NOT NULL,
    node        text NOT NULL,
    thread      text,
    mode        text NOT NULL,
    outcome     text NOT NULL,
    description text,
    CONSTRAINT past_holds_pkey PRIMARY KEY (name, token, place)
) USING heap WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE beehive_private.past_holds IS 'The rows of beehive_history.';
ALTER TABLE beehive_private.past_holds ALTER name SET STORAGE PLAIN;
CREATE INDEX past_holds_by_place ON beehive_private.past_holds (place);
SELECT pg_catalog.pg_extension_config_dump('beehive_private.past_holds', '');

CREATE VIEW beehive_history AS
    SELECT name, node, thread, mode, token, description, waited, acquired_at, ended_at, outcome
    FROM (SELECT * FROM beehive_private.past_holds) AS holds  -- With the table alone here, the view could be written to.
    WHERE beehive_private.may_read();
COMMENT ON VIEW beehive_history IS 'A row for each hold that has ended, unless it was brief. WHERE name = ... is fast.';
GRANT SELECT ON beehive_history TO PUBLIC;

COMMENT ON FUNCTION beehive_reset IS
    'For test suites: removes all locks, limits, jobs, events and history, and keeps the levels. Takes this database''s name.';

-- Users' views may depend on beehive_stats, so it is moved to a new function.
ALTER FUNCTION beehive_private.list_stats RENAME TO list_stats_old;
CREATE FUNCTION beehive_private.list_stats() RETURNS TABLE (
    started_at timestamptz, grants bigint, renewals bigint, refusals bigint, releases bigint, takeovers bigint,
    heartbeats bigint, waits bigint, timeouts bigint, deadlocks bigint, evictions bigint, forced_unlocks bigint,
    guard_failures bigint, rows_cleaned bigint, waiting bigint, time_waited interval, time_held interval
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'beehive_stats';
COMMENT ON FUNCTION beehive_private.list_stats IS 'The row of beehive_stats.';
CREATE OR REPLACE VIEW @extschema@.beehive_stats AS SELECT * FROM beehive_private.list_stats();
DROP FUNCTION beehive_private.list_stats_old();
