
-- Leases. No function is STRICT, so that a NULL gets an error and not silence.
-- The default of token stands for "not given": NULL, like any token that is not the hold's, matches nothing.

CREATE FUNCTION beehive_node_id() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_node_id IS
    'The node of calls that name none: beehive.node_id, or else an id of this connection''s own.';

CREATE FUNCTION beehive_try_acquire(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_try_acquire IS
    'Takes the lock if it is free or expired, or renews it if it is the caller''s. Never waits for another holder.';

CREATE FUNCTION beehive_renew(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807
) RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_renew IS
    'Renews the caller''s hold, and returns its new expiry. 55000 if it is not the caller''s.';

CREATE FUNCTION beehive_unlock(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    thread text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_unlock IS
    'Gives up one level of the caller''s hold, or cancels its request. 55000 if it has neither.';

CREATE FUNCTION beehive_release(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    thread text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_release IS
    'Gives up the caller''s hold at every level, or its request. False if it had neither.';

CREATE FUNCTION beehive_release_node(node text DEFAULT @extschema@.beehive_node_id()) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_release_node IS
    'Gives up every hold and request of the node, except job records. Returns how many holds.';

CREATE FUNCTION beehive_create(name text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_create IS 'Makes a free lock. False if the lock exists.';

CREATE FUNCTION beehive_status(name text) RETURNS SETOF @extschema@.beehive_locks
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_status IS 'One lock''s rows of beehive_locks.';

CREATE FUNCTION beehive_is_held(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    thread text DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_is_held IS 'Whether the caller has a live hold.';

CREATE FUNCTION beehive_token(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    thread text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_token IS 'The token of the caller''s live hold, or NULL.';
