
-- The end of every update: it hands the database to the new library.

SET LOCAL search_path = pg_catalog, pg_temp;

-- Each version has a library file of its own. The old one refuses the database once the view has another name, even in
-- a call that is under way.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT replace(pg_get_functiondef(oid), quote_literal(probin), quote_literal('MODULE_PATHNAME')) FROM pg_proc
        WHERE oid = ANY (current_setting('beehive_update.routines')::oid[]) AND probin <> 'MODULE_PATHNAME'
        UNION ALL
        SELECT format('ALTER VIEW %s RENAME TO declarations_@SQL_FINGERPRINT@', oid::regclass) FROM pg_class
        WHERE relnamespace = 'beehive_private'::regnamespace AND relname ~ '^declarations_[0-9]+$'
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Whatever ALTER DEFAULT PRIVILEGES says, a new table is open to those who can dump the lock table, a new sequence to
-- nobody, a new function to all, and a function that was made again to those who could call it. What an administrator gave
-- or took stays so.
DO $$
DECLARE
    old_relations constant oid[] := current_setting('beehive_update.relations');
    old_routines constant oid[] := current_setting('beehive_update.routines');
    callers constant jsonb := current_setting('beehive_update.callers');
    command text;
BEGIN
    FOR command IN
        WITH objects (object, privilege, owner, acl, wanted, is_exact) AS (
            SELECT 'TABLE ' || oid::regclass, 'SELECT', relowner, relacl,
                   (SELECT relacl FROM pg_class WHERE oid = 'beehive_private.entries'::regclass AND new.relkind <> 'S'), true
            FROM pg_class AS new
            WHERE relnamespace = 'beehive_private'::regnamespace AND relkind IN ('r', 'v', 'S') AND oid <> ALL (old_relations)
            UNION ALL
            SELECT 'ROUTINE ' || oid::regprocedure, 'EXECUTE', proowner, coalesce(proacl, acldefault('f', proowner)),
                   coalesce((callers ->> proname)::aclitem[], acldefault('f', proowner)), callers ? proname
            FROM pg_proc WHERE probin = 'MODULE_PATHNAME' AND oid <> ALL (old_routines)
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

-- A keep_alive hold of the old library lasts for one more lease, as after a restart. Its client relies on the connection
-- and never renews, so closing that is the only way to tell it. No rollback undoes this, so it comes last.
SELECT pg_terminate_backend(pid) FROM unnest(current_setting('beehive_update.keepers')::integer[]) AS pid;
