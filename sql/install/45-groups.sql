
-- Many locks at once: listing them, following them, and dividing them among a group.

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
