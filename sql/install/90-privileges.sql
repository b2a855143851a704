
-- Whatever ALTER DEFAULT PRIVILEGES has given or taken: the tables are closed, and the views and functions are open,
-- since they check the caller's level themselves.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT pg_catalog.format('REVOKE ALL ON %s FROM %s', object, COALESCE(pg_catalog.quote_ident(rolname), 'PUBLIC'))
        FROM (
            SELECT 'SCHEMA beehive_private', nspacl, nspowner FROM pg_catalog.pg_namespace
            WHERE nspname OPERATOR(pg_catalog.=) 'beehive_private'
            UNION ALL
            SELECT pg_catalog.format('beehive_private.%I', relname), relacl, relowner FROM pg_catalog.pg_class
            WHERE relnamespace OPERATOR(pg_catalog.=) 'beehive_private'::pg_catalog.regnamespace::pg_catalog.oid
        ) AS private (object, acl, owner)
        CROSS JOIN pg_catalog.aclexplode(acl)
        LEFT JOIN pg_catalog.pg_roles ON oid OPERATOR(pg_catalog.=) grantee
        WHERE grantee OPERATOR(pg_catalog.<>) owner
        UNION
        SELECT pg_catalog.format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', oid::pg_catalog.regprocedure)
        FROM pg_catalog.pg_proc
        WHERE probin OPERATOR(pg_catalog.=) 'MODULE_PATHNAME' AND proacl IS NOT NULL
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT SELECT ON beehive_locks, beehive_held_locks, beehive_requests, beehive_jobs, beehive_nodes, beehive_events,
    beehive_stats, beehive_grants, beehive_limits TO PUBLIC;

-- So that the database's owner can dump it.
GRANT USAGE ON SCHEMA beehive_private TO pg_database_owner;
GRANT SELECT ON ALL TABLES IN SCHEMA beehive_private TO pg_database_owner;
GRANT SELECT ON SEQUENCE beehive_private.token_ceiling TO pg_database_owner;
