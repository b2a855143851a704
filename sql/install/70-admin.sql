
-- Administration.

CREATE FUNCTION beehive_describe(name text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_describe IS 'One line: who has the lock, since when, until when, what for, and who waits.';

CREATE FUNCTION beehive_report() RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_report IS 'Counts, the longest queues and warnings, for monitoring.';

CREATE FUNCTION beehive_recall(
    name text,
    node text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807,
    reason text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_recall IS
    'Keeps the lock''s holds, or those of this node or token, from being renewed. Returns how many.';

CREATE FUNCTION beehive_force_unlock(
    name text,
    node text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807,
    reason text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_force_unlock IS
    'Ends the lock''s holds, or those of this node or token. Returns how many.';

CREATE FUNCTION beehive_end_quiet() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_end_quiet IS
    'Ends the pause after a promotion, for a caller who knows that nothing was lost. False if there was none.';

CREATE FUNCTION beehive_cleanup() RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_cleanup IS 'Removes all that has outlived its retention now, and returns how many rows.';

CREATE FUNCTION beehive_reset(database text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_reset IS
    'For test suites: removes all locks, limits, jobs, events and history, and keeps the levels. Takes this database''s name.';

CREATE FUNCTION beehive_grant(
    role text,
    level text DEFAULT 'user'
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_grant IS 'Gives a role the level monitor, user or admin, in place of any other.';

CREATE FUNCTION beehive_revoke(role text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_revoke IS 'Takes away the level that a role was given.';
