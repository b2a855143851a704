\echo Use "ALTER EXTENSION beehive UPDATE" to load this file. \quit

-- The start of every update: it takes the database over from the library of @OLD_VERSION@.

SET LOCAL search_path = pg_catalog, pg_temp;

-- What later steps need to know. Each is set here, whatever value the caller has given it.
SELECT set_config('beehive_update.relations', (array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass))::text, true),
       set_config('beehive_update.routines', (array_agg(objid) FILTER (WHERE classid = 'pg_proc'::regclass))::text, true)
FROM pg_depend JOIN pg_extension ON refclassid = pg_extension.tableoid AND refobjid = oid
WHERE extname = 'beehive' AND deptype = 'e';
SELECT set_config('beehive_update.callers', jsonb_object_agg(proname, proacl::text)::text, true)
FROM pg_proc WHERE oid = ANY (current_setting('beehive_update.routines')::oid[]) AND probin IS NOT NULL;
SELECT set_config('beehive_update.keepers', '{}', true);

-- Lock the tables, at a moment when no guarded transaction is committing.
--
-- Calls queue behind a request for these locks, so it is given up quickly and repeated: an open transaction must not
-- keep holders from renewing.
--
-- A transaction that has passed its guard's check holds none of these locks, and only the old library knows of it. The
-- new one could give the guarded lock away before that commit is visible, as while it waits for a synchronous standby.
-- No check passes once the tables are locked. So it is enough to see each writing transaction end, or wait for something
-- that only a statement waits for, such as a row or the client.
DO $$
DECLARE
    -- Readers of the views lock a view before a table.
    relations constant text := (
        SELECT string_agg(oid::regclass::text, ', ' ORDER BY relkind DESC, oid) FROM pg_class
        WHERE oid = ANY (current_setting('beehive_update.relations')::oid[]) AND relkind IN ('v', 'r'));
    -- Those of the transactions in $1, or of all if that is NULL, that may be committing a write. Before PostgreSQL 17, a
    -- call that waits for a beehive lock has the same wait event as the commit of a foreign table.
    may_be_committing constant text := $query$
        SELECT ARRAY(
            SELECT virtualtransaction
            FROM pg_locks JOIN pg_stat_activity USING (pid) LEFT JOIN pg_foreign_table ON ftrelid = relation
            WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type <> 'autovacuum worker'
              AND coalesce(virtualtransaction = ANY ($1), true)
              AND coalesce(wait_event, '') NOT IN (
                  'ClientRead', 'PgSleep', 'BeehiveLock', 'relation', 'tuple', 'transactionid', 'virtualxid', 'advisory')
            GROUP BY virtualtransaction, wait_event
            HAVING bool_or(locktype = 'transactionid' OR (ftrelid IS NOT NULL AND mode = 'RowExclusiveLock'))
               AND (wait_event IS DISTINCT FROM 'Extension' OR count(ftrelid) > 0))
    $query$;
    given_timeout constant text := current_setting('lock_timeout');
    -- How long calls are held up for those transactions. It grows, since on a busy server some are always under way.
    patience interval := '100 ms';
    deadline timestamptz;
    writers text[];
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'cannot update beehive at this isolation level' USING ERRCODE = '0A000',
            DETAIL = 'The update has to see the holds that are granted while it waits for the tables.',
            HINT = 'Run it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM set_config('lock_timeout', '100 ms', true);
    <<attempts>> LOOP
        writers := NULL;
        BEGIN
            EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', relations);
            EXIT attempts WHEN NOT EXISTS (SELECT FROM pg_shmem_allocations WHERE name = 'beehive @OLD_VERSION@');
            deadline := clock_timestamp() + patience;
            WHILE clock_timestamp() < deadline LOOP
                PERFORM pg_stat_clear_snapshot();
                EXECUTE may_be_committing INTO writers USING writers;
                EXIT attempts WHEN writers = '{}';
                PERFORM pg_sleep(0.005);
            END LOOP;
            patience := least(2 * patience, '2 s');
            RAISE lock_not_available;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;

        -- Calls go on meanwhile.
        IF writers IS NOT NULL THEN
            RAISE INFO 'the update of beehive is waiting for transactions that may be committing' USING DETAIL = format(
                'Their processes are %s.', ARRAY(SELECT DISTINCT pid FROM pg_locks WHERE virtualtransaction = ANY (writers)));
        END IF;
        WHILE writers <> '{}' LOOP
            PERFORM pg_sleep(0.1), pg_stat_clear_snapshot();
            EXECUTE may_be_committing INTO writers USING writers;
        END LOOP;
    END LOOP;
    PERFORM set_config('lock_timeout', given_timeout, true);
END $$;

-- This script runs as a superuser, whoever asked for the update, and it calls beehive's functions and changes its rows.
-- Code that an owner of those has attached to them would run as a superuser too.
DO $$
DECLARE
    private constant oid := 'beehive_private'::regnamespace;
    routines constant oid[] := current_setting('beehive_update.routines');
    owners constant text := (
        SELECT string_agg(quote_ident(rolname), ', ') FROM pg_roles
        WHERE NOT rolsuper AND oid IN (
            SELECT nspowner FROM pg_namespace WHERE oid = private
            UNION SELECT relowner FROM pg_class WHERE relnamespace = private
            UNION SELECT typowner FROM pg_type WHERE typnamespace = private
            UNION SELECT proowner FROM pg_proc WHERE pronamespace = private OR oid = ANY (routines)));
BEGIN
    IF owners IS NOT NULL THEN
        RAISE 'cannot update beehive while a role that is no superuser owns a part of it' USING ERRCODE = '0A000',
            DETAIL = 'The update would run, as a superuser, any code that the role has attached to beehive''s tables.',
            HINT = format('If you trust %s, use ALTER ROLE to give it SUPERUSER until the update is done.', owners);
    END IF;
END $$;

-- The new library begins a run of its own, as after a restart. Two things that it cannot know are asked of the old one.
DO $$
DECLARE
    microsecond constant interval := '1 microsecond';
    step constant interval := '100 ms';
    probe constant text := gen_random_uuid();
    given_role constant text := current_setting('session_replication_role');
    keepers integer[];
    old_run bigint;
    -- What the wall clock would now show for the old run's steady time 0.
    origin timestamptz;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_shmem_allocations WHERE name = 'beehive @OLD_VERSION@') THEN
        RETURN;
    END IF;
    -- Any role with the TRIGGER privilege can add a trigger, but only the table's owner one that fires in this mode.
    PERFORM set_config('session_replication_role', 'replica', true);

    -- Which connections keep holds alive. Those holds will expire, so the end of the script closes the connections.
    keepers := ARRAY(
        SELECT DISTINCT pid
        FROM (SELECT DISTINCT name FROM beehive_private.entries WHERE keeper IS NOT NULL AND NOT free) AS kept,
             @extschema@.beehive_status(kept.name)
        WHERE pid IS NOT NULL);
    IF pg_backend_pid() = ANY (keepers) THEN
        RAISE 'cannot update beehive on a connection that has a keep_alive hold' USING ERRCODE = '0A000',
            DETAIL = 'The update closes every such connection.',
            HINT = 'Release the hold, or run the update on another connection.';
    END IF;
    PERFORM set_config('beehive_update.keepers', keepers::text, true);

    -- Whether the wall clock has been stepped. The new run judges the old one's stamps by that clock, so a stamp from
    -- before a step is put right. A row that is written now, and rolled back, shows how the two clocks stand.
    BEGIN
        PERFORM @extschema@.beehive_create(probe);
        SELECT run, renewed_at - steady * microsecond INTO STRICT old_run, origin
        FROM beehive_private.entries WHERE name = probe;
        RAISE SQLSTATE 'BH000';
    EXCEPTION WHEN SQLSTATE 'BH000' THEN
    END;
    UPDATE beehive_private.entries SET renewed_at = origin + steady * microsecond
    WHERE run = old_run AND renewed_at - (origin + steady * microsecond) NOT BETWEEN -step AND step;
    UPDATE beehive_private.entries SET since = origin + job_steady * microsecond
    WHERE job_run = old_run AND since - (origin + job_steady * microsecond) NOT BETWEEN -step AND step;

    PERFORM set_config('session_replication_role', given_role, true);
EXCEPTION WHEN undefined_file THEN
    RAISE 'cannot update beehive without the library of @OLD_VERSION@' USING ERRCODE = '55000',
        DETAIL = 'That library has been used since the server started, and its file has been removed.',
        HINT = 'Put the file back, or restart the server, and run the update again.';
END $$;

SET LOCAL search_path = @extschema@, pg_temp;
