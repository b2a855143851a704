
-- What 0.2.0 changed.

-- The library of 0.1.0 has no name of its own, so once new files are installed nothing can ask it which connections keep
-- holds alive.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_shmem_allocations WHERE name OPERATOR(pg_catalog.=) 'beehive board 1') THEN
        RAISE 'cannot update beehive from 0.1.0 until the server has been restarted' USING ERRCODE = '55000',
            DETAIL = 'The library of 0.1.0 has been used since the server started.',
            HINT = 'Restart the server, and run the update again. Holds are kept.';
    END IF;
END $$;

-- 0.1.0 let an administrator add indexes, which it did not always keep up to date.
DO $$
DECLARE
    added text := (
        SELECT pg_catalog.string_agg(indexrelid::pg_catalog.regclass::text, ', ')
        FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON oid OPERATOR(pg_catalog.=) indexrelid
        WHERE indrelid OPERATOR(pg_catalog.=) 'beehive_private.entries'::pg_catalog.regclass::pg_catalog.oid
          AND relname OPERATOR(pg_catalog.<>) ALL ('{entries_pkey,entries_by_node}'::name[]));
BEGIN
    IF added IS NOT NULL THEN
        RAISE 'cannot update beehive while its table has other indexes than its own' USING ERRCODE = '0A000',
            DETAIL = '0.1.0 did not always keep such an index up to date.',
            HINT = pg_catalog.format('Run DROP INDEX %s first.', added);
    END IF;
END $$;

-- These get another argument, which makes them other functions to PostgreSQL.
DO $$
DECLARE
    dependents text;
BEGIN
    DROP ROUTINE
        @extschema@.beehive_acquire(text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean),
        @extschema@.beehive_request(text, text, interval, text, text, jsonb, text, boolean, integer, boolean),
        @extschema@.beehive_lock(text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean, bigint),
        @extschema@.beehive_job_finish(text, text);
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS dependents = PG_EXCEPTION_DETAIL;
    RAISE 'cannot update beehive while other objects depend on functions that it replaces' USING ERRCODE = '2BP01',
        DETAIL = dependents,
        HINT = 'Drop those objects, run the update, and create them again as they were.';
END $$;

DROP TRIGGER note_row ON beehive_private.entries;
DROP FUNCTION beehive_private.note_row();

ALTER TABLE beehive_private.entries ADD COLUMN weight integer;

CREATE FUNCTION beehive_private.role_recv(internal) RETURNS beehive_private.role_id
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_recv';
COMMENT ON FUNCTION beehive_private.role_recv IS 'Reads a role_id in binary form, which is its name too.';
CREATE FUNCTION beehive_private.role_send(beehive_private.role_id) RETURNS bytea
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_send';
COMMENT ON FUNCTION beehive_private.role_send IS 'Writes a role_id in binary form.';
ALTER TYPE beehive_private.role_id SET (RECEIVE = beehive_private.role_recv, SEND = beehive_private.role_send);

-- A function cannot be given more columns, and users' views depend on the views, so those cannot be dropped. Each view
-- is moved to a new function instead.
ALTER FUNCTION beehive_private.list_locks RENAME TO list_locks_old;
CREATE FUNCTION beehive_private.list_locks() RETURNS TABLE (
    name text, state text, node text, thread text, mode text, token bigint, hold_count integer,
    acquired_at timestamptz, renewed_at timestamptz, expires_at timestamptz, lease interval,
    description text, metadata jsonb, role text, client_addr inet, application_name text, pid integer, permits integer,
    free_since timestamptz, job_state text, weight integer, is_path boolean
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

ALTER TABLE beehive_private.events ADD COLUMN thread text, ADD COLUMN token bigint;
ALTER FUNCTION beehive_private.list_events RENAME TO list_events_old;
CREATE FUNCTION beehive_private.list_events() RETURNS TABLE (
    at timestamptz, event text, name text, node text, by_node text, by_role text, reason text, thread text, token bigint
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_events';
COMMENT ON FUNCTION beehive_private.list_events IS 'The rows of beehive_events.';
CREATE OR REPLACE VIEW @extschema@.beehive_events AS SELECT * FROM beehive_private.list_events();
COMMENT ON VIEW @extschema@.beehive_events IS
    'Takeovers, forced unlocks and evictions. node, thread and token are the loser''s.';
DROP FUNCTION beehive_private.list_events_old();

-- Paths and capacity.
ALTER TABLE beehive_private.entries ADD COLUMN path_number bigint, ADD COLUMN path text COLLATE pg_catalog."C";
ALTER TABLE beehive_private.entries ALTER path SET STORAGE PLAIN;

ALTER FUNCTION beehive_private.list_requests RENAME TO list_requests_old;
CREATE FUNCTION beehive_private.list_requests() RETURNS TABLE (
    name text, "position" integer, node text, thread text, mode text, requested_at timestamptz,
    permits integer, pid integer, weight integer
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_requests';
COMMENT ON FUNCTION beehive_private.list_requests IS 'The rows of beehive_requests.';
CREATE OR REPLACE VIEW @extschema@.beehive_requests AS SELECT * FROM beehive_private.list_requests();
DROP FUNCTION beehive_private.list_requests_old();

CREATE FUNCTION beehive_acquire(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    wait interval DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    weight integer DEFAULT 1
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_acquire IS
    'Waits in the lock''s queue, and returns the token, or NULL once wait has passed.';

CREATE FUNCTION beehive_request(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    weight integer DEFAULT 1
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_request IS 'Joins the lock''s queue, and returns at once.';

CREATE PROCEDURE beehive_lock(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    wait interval DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    INOUT token bigint DEFAULT NULL,
    weight integer DEFAULT 1
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_lock IS
    'beehive_acquire for long waits: it keeps no snapshot. Not inside a transaction block.';

CREATE FUNCTION beehive_acquire_path(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    wait interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_acquire_path IS
    'Takes a name such as tenant/42, excluding the paths above and below it. Returns the token, or NULL after wait.';

CREATE FUNCTION beehive_request_path(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_request_path IS
    'Joins the queue for a path, and returns at once. beehive_acquire_path or beehive_await takes the path.';

CREATE FUNCTION beehive_set_permits(name text, permits integer) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_set_permits IS
    'Stores the limit that governs every shared acquisition of the lock. 0 pauses them, and NULL removes the limit.';

CREATE FUNCTION beehive_convert(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    shared boolean DEFAULT false,
    wait interval DEFAULT NULL,
    thread text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_convert IS
    'Makes the caller''s hold shared or exclusive, with no gap. Returns the token, or NULL once wait has passed.';

CREATE FUNCTION beehive_private.list_limits() RETURNS TABLE (name text, permits integer, used bigint, wanted bigint)
    LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_limits';
COMMENT ON FUNCTION beehive_private.list_limits IS 'The rows of beehive_limits.';

CREATE VIEW beehive_limits AS SELECT * FROM beehive_private.list_limits();
COMMENT ON VIEW beehive_limits IS 'Each stored limit, with the permits that holders use and that waiters want.';
GRANT SELECT ON @extschema@.beehive_limits TO PUBLIC;

CREATE FUNCTION beehive_job_finish(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    token bigint DEFAULT -9223372036854775807
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_finish IS 'Marks the job as finished. False if its lock is no longer the caller''s.';

CREATE FUNCTION beehive_job_fail(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    token bigint DEFAULT -9223372036854775807,
    error text DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_fail IS
    'Records the failure, and lets the job be tried again. False if its lock is no longer the caller''s.';

CREATE FUNCTION beehive_job_extend(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    retention interval DEFAULT NULL,
    hold_at_least interval DEFAULT NULL
) RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_extend IS
    'Gives the running job a new end, counted from now. NULL if it has run out or is no longer the caller''s.';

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

CREATE FUNCTION beehive_private.may_read() RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'beehive_may_read';
COMMENT ON FUNCTION beehive_private.may_read IS 'True, or an error if the caller has no level.';

-- The library no longer has this function, and the next part drops it.
CREATE FUNCTION beehive_private.is_abandoned(job text, section smallint, place bigint, token bigint) RETURNS boolean
    LANGUAGE sql STABLE RETURN false;

CREATE VIEW beehive_job_runs AS
    SELECT job, scheduled_at, attempt, node,
           CASE WHEN state OPERATOR(pg_catalog.<>) 'running' THEN state
                WHEN beehive_private.is_abandoned(job, section, place, token) THEN 'abandoned'
                ELSE state END AS state,
           started_at, CASE WHEN attempt IS NOT NULL THEN ended_at END AS finished_at, error, name, missed_until
    FROM (SELECT * FROM beehive_private.job_runs) AS runs  -- With the table alone here, the view could be written to.
    WHERE beehive_private.may_read() AND state OPERATOR(pg_catalog.<>) 'watermark';
COMMENT ON VIEW beehive_job_runs IS 'A row for each attempt at a job, and for each missed run or long gap.';
GRANT SELECT ON beehive_job_runs TO PUBLIC;

CREATE FUNCTION beehive_job_claim(
    job text,
    schedule text,
    node text DEFAULT @extschema@.beehive_node_id(),
    time_zone text DEFAULT 'UTC',
    lease interval DEFAULT NULL,
    max_attempts integer DEFAULT 3,
    backoff interval DEFAULT '10 s',
    catch_up interval DEFAULT '1 hour',
    backfill boolean DEFAULT false,
    overlap boolean DEFAULT false,
    at timestamptz DEFAULT NULL
) RETURNS TABLE (name text, token bigint, scheduled_at timestamptz, attempt integer, next_at timestamptz)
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

CREATE FUNCTION beehive_list(
    prefix text DEFAULT NULL,
    node text DEFAULT NULL,
    state text DEFAULT NULL,
    after text DEFAULT NULL,
    max_rows integer DEFAULT NULL
) RETURNS SETOF @extschema@.beehive_locks LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_list IS
    'The rows of beehive_locks under a prefix, of a node or in a state, in byte order of name. Reads no other locks.';

CREATE PROCEDURE beehive_follow(
    prefix text DEFAULT NULL,
    INOUT version text DEFAULT NULL,
    wait interval DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_follow IS
    'Returns the version of the live holds under the prefix, once it is another than this or wait has passed.';

CREATE FUNCTION beehive_balance(
    group_name text,
    names text[],
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL
) RETURNS TABLE (name text, token bigint, state text) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_balance IS
    'Joins the group, and returns the caller''s holds among these locks: keep up to its even share, and drain the rest.';

CREATE FUNCTION beehive_reset(database text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_reset IS
    'For test suites: removes all locks, limits, jobs and events, and keeps the levels. Takes this database''s name.';

-- Test suites empty a database by truncating every table. That must not leave the application without its level.
CREATE FUNCTION beehive_private.save_levels() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_save_levels';
COMMENT ON FUNCTION beehive_private.save_levels IS 'Reads the levels before their table is truncated.';
CREATE FUNCTION beehive_private.restore_levels() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_restore_levels';
COMMENT ON FUNCTION beehive_private.restore_levels IS 'Grants the levels again after their table has been truncated.';
CREATE TRIGGER save_levels BEFORE TRUNCATE ON beehive_private.grants EXECUTE FUNCTION beehive_private.save_levels();
CREATE TRIGGER restore_levels AFTER TRUNCATE ON beehive_private.grants EXECUTE FUNCTION beehive_private.restore_levels();

-- The end of the script gives it its name.
CREATE VIEW beehive_private.declarations_0 AS SELECT;
COMMENT ON VIEW beehive_private.declarations_0 IS
    'Named for the checksum of these declarations. A library that was built for others refuses this database.';
