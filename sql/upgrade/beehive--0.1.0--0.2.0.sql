\echo Use "ALTER EXTENSION beehive UPDATE" to load this file. \quit

-- Calls queue behind a request for these locks, so it is given up quickly and repeated: an open transaction must not
-- keep holders from renewing. Readers of the views lock a view before a table, so the views are part of each attempt.
DO $$
DECLARE
    given_timeout text := pg_catalog.current_setting('lock_timeout');
BEGIN
    IF pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.<>) 'read committed' THEN
        RAISE 'cannot update beehive at this isolation level' USING ERRCODE = '0A000',
            DETAIL = 'The update has to see the holds that are granted while it waits for the tables.',
            HINT = 'Run it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM pg_catalog.set_config('lock_timeout', '100 ms', true);
    LOOP
        BEGIN
            LOCK TABLE @extschema@.beehive_locks, @extschema@.beehive_held_locks, @extschema@.beehive_requests,
                @extschema@.beehive_jobs, @extschema@.beehive_nodes, @extschema@.beehive_events,
                beehive_private.entries, beehive_private.events, beehive_private.grants IN ACCESS EXCLUSIVE MODE;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_catalog.pg_sleep(0.2);
        END;
    END LOOP;
    PERFORM pg_catalog.set_config('lock_timeout', given_timeout, true);
END $$;

-- This script runs as a superuser, whoever asked for the update, and it changes rows of the lock table. Code that another
-- role has attached to that table would run as a superuser too. An owner can attach code in many ways, and a role with
-- the TRIGGER privilege in one.
DO $$
DECLARE
    private constant oid := 'beehive_private'::pg_catalog.regnamespace;
    owners constant text := (
        SELECT pg_catalog.string_agg(pg_catalog.quote_ident(rolname), ', ') FROM pg_catalog.pg_roles
        WHERE NOT rolsuper AND oid OPERATOR(pg_catalog.=) ANY (
            SELECT nspowner FROM pg_catalog.pg_namespace WHERE oid OPERATOR(pg_catalog.=) private
            UNION SELECT relowner FROM pg_catalog.pg_class WHERE relnamespace OPERATOR(pg_catalog.=) private
            UNION SELECT typowner FROM pg_catalog.pg_type WHERE typnamespace OPERATOR(pg_catalog.=) private
            UNION SELECT proowner FROM pg_catalog.pg_proc
            WHERE pronamespace OPERATOR(pg_catalog.=) private OR probin OPERATOR(pg_catalog.=) '$libdir/beehive'));
    drop_triggers constant text := (
        SELECT pg_catalog.string_agg(pg_catalog.format('DROP TRIGGER %I ON beehive_private.entries', tgname), '; ')
        FROM pg_catalog.pg_trigger
        WHERE tgrelid OPERATOR(pg_catalog.=) 'beehive_private.entries'::pg_catalog.regclass::pg_catalog.oid
          AND tgname OPERATOR(pg_catalog.<>) 'note_row' AND NOT tgisinternal);
BEGIN
    IF owners IS NOT NULL THEN
        RAISE 'cannot update beehive while a role that is no superuser owns a part of it' USING ERRCODE = '0A000',
            DETAIL = 'The update would run, as a superuser, any code that the role has attached to beehive''s tables.',
            HINT = pg_catalog.format('If you trust %s, use ALTER ROLE to give it SUPERUSER until the update is done.', owners);
    ELSIF drop_triggers IS NOT NULL THEN
        RAISE 'cannot update beehive while its table has other triggers than its own' USING ERRCODE = '0A000',
            DETAIL = 'The update would fire them as a superuser.',
            HINT = pg_catalog.format('Run %s first.', drop_triggers);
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
            DETAIL = 'beehive writes its tables directly, and keeps only its own indexes up to date.',
            HINT = pg_catalog.format('Run DROP INDEX %s first.', added);
    END IF;
END $$;

-- For the end of the script: which objects are there now, and who may call each function.
SELECT pg_catalog.set_config('beehive_update.objects', pg_catalog.array_agg(objid)::text, true)
FROM pg_catalog.pg_depend JOIN pg_catalog.pg_extension ON refobjid OPERATOR(pg_catalog.=) oid
WHERE extname OPERATOR(pg_catalog.=) 'beehive' AND deptype OPERATOR(pg_catalog.=) 'e';
SELECT pg_catalog.set_config('beehive_update.callers', pg_catalog.jsonb_object_agg(proname, proacl::text)::text, true)
FROM pg_catalog.pg_proc WHERE probin OPERATOR(pg_catalog.=) '$libdir/beehive';

DROP TRIGGER note_row ON beehive_private.entries;
DROP FUNCTION beehive_private.note_row();

-- From here on the library of 0.1.0 refuses the table, in every connection that has it loaded.
ALTER TABLE beehive_private.entries ADD COLUMN weight integer;

DROP INDEX beehive_private.entries_by_node;
CREATE INDEX entries_by_name ON beehive_private.entries (name, lane, place)
    WITH (deduplicate_items = off) WHERE pg_catalog.int2ge(lane, lane);
CREATE INDEX entries_by_node ON beehive_private.entries (node_key, holder_key)
    WITH (deduplicate_items = off) WHERE pg_catalog.int2ge(lane, lane);

-- Each version has a library file of its own.
DO $$
DECLARE
    definition text;
BEGIN
    FOR definition IN
        SELECT pg_catalog.pg_get_functiondef(oid) FROM pg_catalog.pg_proc
        WHERE probin OPERATOR(pg_catalog.=) '$libdir/beehive'
    LOOP
        EXECUTE pg_catalog.replace(definition, $old$'$libdir/beehive'$old$, $new$'MODULE_PATHNAME'$new$);
    END LOOP;
END $$;

CREATE FUNCTION beehive_private.role_recv(internal) RETURNS beehive_private.role_id
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_recv';
COMMENT ON FUNCTION beehive_private.role_recv IS 'Reads a role_id in binary form, which is its name too.';
CREATE FUNCTION beehive_private.role_send(beehive_private.role_id) RETURNS bytea
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_send';
COMMENT ON FUNCTION beehive_private.role_send IS 'Writes a role_id in binary form.';
ALTER TYPE beehive_private.role_id SET (RECEIVE = beehive_private.role_recv, SEND = beehive_private.role_send);

-- What 0.2.0 adds to the tables, the views and the calls.

-- A function cannot be given more columns, and users' views depend on the views, so those cannot be dropped. Each view
-- is moved to a new function instead.
ALTER FUNCTION beehive_private.list_locks RENAME TO list_locks_0_1;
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
DROP FUNCTION beehive_private.list_locks_0_1();

ALTER TABLE beehive_private.events ADD COLUMN thread text, ADD COLUMN token bigint;
ALTER FUNCTION beehive_private.list_events RENAME TO list_events_0_1;
CREATE FUNCTION beehive_private.list_events() RETURNS TABLE (
    at timestamptz, event text, name text, node text, by_node text, by_role text, reason text, thread text, token bigint
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_events';
COMMENT ON FUNCTION beehive_private.list_events IS 'The rows of beehive_events.';
CREATE OR REPLACE VIEW @extschema@.beehive_events AS SELECT * FROM beehive_private.list_events();
COMMENT ON VIEW @extschema@.beehive_events IS
    'Takeovers, forced unlocks and evictions. node, thread and token are the loser''s.';
DROP FUNCTION beehive_private.list_events_0_1();

-- Paths and capacity.
ALTER TABLE beehive_private.entries ADD COLUMN path_number bigint, ADD COLUMN path text COLLATE pg_catalog."C";
ALTER TABLE beehive_private.entries ALTER path SET STORAGE PLAIN;

ALTER FUNCTION beehive_private.list_requests RENAME TO list_requests_0_1;
CREATE FUNCTION beehive_private.list_requests() RETURNS TABLE (
    name text, "position" integer, node text, thread text, mode text, requested_at timestamptz,
    permits integer, pid integer, weight integer
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_requests';
COMMENT ON FUNCTION beehive_private.list_requests IS 'The rows of beehive_requests.';
CREATE OR REPLACE VIEW @extschema@.beehive_requests AS SELECT * FROM beehive_private.list_requests();
DROP FUNCTION beehive_private.list_requests_0_1();

-- These three get the argument weight. An old function that a user's view or function depends on leaves the extension
-- under another name, and calls the new one. Nothing can depend on a procedure.
DO $$
BEGIN
    DROP FUNCTION @extschema@.beehive_acquire(
        text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean);
EXCEPTION WHEN dependent_objects_still_exist THEN
    CREATE OR REPLACE FUNCTION @extschema@.beehive_acquire(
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
        keep_alive boolean DEFAULT false
    ) RETURNS bigint LANGUAGE plpgsql AS
        'BEGIN RETURN @extschema@.beehive_acquire($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11); END';
    ALTER EXTENSION beehive DROP FUNCTION @extschema@.beehive_acquire(
        text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean);
    ALTER FUNCTION @extschema@.beehive_acquire(
        text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean) RENAME TO beehive_acquire_0_1;
END $$;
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

DO $$
BEGIN
    DROP FUNCTION @extschema@.beehive_request(
        text, text, interval, text, text, jsonb, text, boolean, integer, boolean);
EXCEPTION WHEN dependent_objects_still_exist THEN
    CREATE OR REPLACE FUNCTION @extschema@.beehive_request(
        name text,
        node text DEFAULT @extschema@.beehive_node_id(),
        lease interval DEFAULT NULL,
        thread text DEFAULT NULL,
        description text DEFAULT NULL,
        metadata jsonb DEFAULT NULL,
        if_held text DEFAULT 'renew',
        shared boolean DEFAULT false,
        permits integer DEFAULT NULL,
        keep_alive boolean DEFAULT false
    ) RETURNS void LANGUAGE plpgsql AS
        'BEGIN PERFORM @extschema@.beehive_request($1, $2, $3, $4, $5, $6, $7, $8, $9, $10); END';
    ALTER EXTENSION beehive DROP FUNCTION @extschema@.beehive_request(
        text, text, interval, text, text, jsonb, text, boolean, integer, boolean);
    ALTER FUNCTION @extschema@.beehive_request(
        text, text, interval, text, text, jsonb, text, boolean, integer, boolean) RENAME TO beehive_request_0_1;
END $$;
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

DROP PROCEDURE @extschema@.beehive_lock(
        text, text, interval, text, text, jsonb, interval, text, boolean, integer, boolean, bigint);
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

-- A function cannot be given another argument. If a user's view or function depends on the old beehive_job_finish, that
-- leaves the extension under another name, and calls the new one.
DO $$
BEGIN
    DROP FUNCTION @extschema@.beehive_job_finish(text, text);
EXCEPTION WHEN dependent_objects_still_exist THEN
    CREATE OR REPLACE FUNCTION @extschema@.beehive_job_finish(name text, node text DEFAULT @extschema@.beehive_node_id())
        RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN @extschema@.beehive_job_finish(name, node); END';
    ALTER EXTENSION beehive DROP FUNCTION @extschema@.beehive_job_finish(text, text);
    ALTER FUNCTION @extschema@.beehive_job_finish(text, text) RENAME TO beehive_job_finish_0_1;
END $$;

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

-- It is declared STABLE so that the planner may merge the view into a query, and use the index for one job.
CREATE FUNCTION beehive_private.is_abandoned(job text, section smallint, place bigint, token bigint) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'beehive_is_abandoned';
COMMENT ON FUNCTION beehive_private.is_abandoned IS 'Whether an attempt that is recorded as running has no live hold.';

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

CREATE FUNCTION beehive_private.protect_tables() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_protect_tables';
COMMENT ON FUNCTION beehive_private.protect_tables IS 'Refuses new indexes on beehive''s tables, and changes to their columns.';
CREATE EVENT TRIGGER beehive_protect_tables ON ddl_command_start WHEN TAG IN ('CREATE INDEX', 'ALTER TABLE')
    EXECUTE FUNCTION beehive_private.protect_tables();
ALTER EVENT TRIGGER beehive_protect_tables ENABLE ALWAYS;
-- Only a superuser may own these, and the installer's objects may be reassigned to a role that is none.
DO $$
DECLARE
    bootstrap_superuser constant name := pg_catalog.pg_get_userbyid(10);
BEGIN
    EXECUTE pg_catalog.format('ALTER FUNCTION beehive_private.protect_tables OWNER TO %I', bootstrap_superuser);
    EXECUTE pg_catalog.format('ALTER EVENT TRIGGER beehive_protect_tables OWNER TO %I', bootstrap_superuser);
END $$;

-- Test suites empty a database by truncating every table. That must not leave the application without its level.
CREATE FUNCTION beehive_private.save_levels() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_save_levels';
COMMENT ON FUNCTION beehive_private.save_levels IS 'Reads the levels before their table is truncated.';
CREATE FUNCTION beehive_private.restore_levels() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_restore_levels';
COMMENT ON FUNCTION beehive_private.restore_levels IS 'Grants the levels again after their table has been truncated.';
CREATE TRIGGER save_levels BEFORE TRUNCATE ON beehive_private.grants EXECUTE FUNCTION beehive_private.save_levels();
CREATE TRIGGER restore_levels AFTER TRUNCATE ON beehive_private.grants EXECUTE FUNCTION beehive_private.restore_levels();

CREATE VIEW beehive_private.declarations_@SQL_FINGERPRINT@ AS SELECT;
COMMENT ON VIEW beehive_private.declarations_@SQL_FINGERPRINT@ IS
    'Named for the checksum of these declarations. A library that was built for others refuses this database.';

-- Whatever ALTER DEFAULT PRIVILEGES says, a new table is open to those who can dump the lock table, a new function to
-- all, and a function that was made again to those who could call it. What an administrator gave or took stays so.
DO $$
DECLARE
    earlier constant oid[] := pg_catalog.current_setting('beehive_update.objects');
    callers constant jsonb := pg_catalog.current_setting('beehive_update.callers');
    command text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    FOR command IN
        WITH objects (object, privilege, owner, acl, wanted, is_exact) AS (
            SELECT 'TABLE ' || oid::regclass, 'SELECT', relowner, relacl,
                   (SELECT relacl FROM pg_class WHERE oid = 'beehive_private.entries'::regclass), true
            FROM pg_class
            WHERE relnamespace = 'beehive_private'::regnamespace AND relkind IN ('r', 'v', 'S') AND oid <> ALL (earlier)
            UNION ALL
            SELECT 'ROUTINE ' || oid::regprocedure, 'EXECUTE', proowner, coalesce(proacl, acldefault('f', proowner)),
                   coalesce((callers ->> proname)::aclitem[], acldefault('f', proowner)), callers ? proname
            FROM pg_proc WHERE probin = 'MODULE_PATHNAME' AND oid <> ALL (earlier)
        ), commands (step, template, object, privilege, grantee) AS (
            SELECT 1, 'REVOKE ALL ON %1$s FROM %3$s', object, privilege, has.grantee
            FROM objects, aclexplode(acl) AS has
            WHERE is_exact AND has.grantee <> owner AND acl IS DISTINCT FROM wanted
            UNION
            SELECT 2, 'GRANT %2$s ON %1$s TO %3$s', object, privilege, had.grantee
            FROM objects, aclexplode(wanted) AS had
            WHERE had.privilege_type = privilege AND had.grantee <> owner AND acl IS DISTINCT FROM wanted
        )
        SELECT format(template, object, privilege, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM commands ORDER BY step
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- The new library begins a run of its own, and judges the stamps of 0.1.0 by the wall clock. So a keep_alive hold is
-- handed to the new run, and a stamp from before a step of the wall clock is put right.
CREATE FUNCTION beehive_private.inherit_from_0_1() RETURNS TABLE (
    old_run bigint, skew bigint, new_run bigint, new_steady bigint, now timestamptz, old_keeper bigint, new_keeper bigint
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_inherit_from_0_1';
DO $$
DECLARE
    run_of_0_1 record;
    epoch constant timestamptz := '2000-01-01 UTC';
    microsecond constant interval := '1 microsecond';
    step constant interval := '100 ms';
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    SELECT old_run, max(skew) AS skew, max(new_run) AS new_run, max(new_steady) AS new_steady, max(now) AS now,
           array_agg(old_keeper) AS old_keepers, array_agg(new_keeper) AS new_keepers
    INTO run_of_0_1 FROM beehive_private.inherit_from_0_1() GROUP BY old_run;

    -- No connection has the id -1, so the hold of a keeper that has gone stays free.
    UPDATE beehive_private.entries
    SET keeper = coalesce(run_of_0_1.new_keepers[array_position(run_of_0_1.old_keepers, keeper)], -1),
        run = run_of_0_1.new_run, steady = run_of_0_1.new_steady, renewed_at = run_of_0_1.now
    WHERE run = run_of_0_1.old_run AND keeper IS NOT NULL AND lane <= 1 AND NOT free;

    UPDATE beehive_private.entries SET renewed_at = epoch + (steady + run_of_0_1.skew) * microsecond
    WHERE run = run_of_0_1.old_run
      AND renewed_at - (epoch + (steady + run_of_0_1.skew) * microsecond) NOT BETWEEN -step AND step;
    UPDATE beehive_private.entries SET since = epoch + (job_steady + run_of_0_1.skew) * microsecond
    WHERE job_run = run_of_0_1.old_run
      AND since - (epoch + (job_steady + run_of_0_1.skew) * microsecond) NOT BETWEEN -step AND step;
END $$;
DROP FUNCTION beehive_private.inherit_from_0_1();
