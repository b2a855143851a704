
-- What keeps the library and the database in step.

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
