
-- What keeps the library and the database in step.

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
