-- Paths.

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
