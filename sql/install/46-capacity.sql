-- Capacity.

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
