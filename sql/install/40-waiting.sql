
-- Waiting.

CREATE FUNCTION beehive_acquire(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    wait interval DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    weight integer DEFAULT 1
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_acquire IS
    'Waits in the lock''s queue, and returns the token, or NULL once wait has passed.';

CREATE PROCEDURE beehive_lock(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    wait interval DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    INOUT token bigint DEFAULT NULL,
    weight integer DEFAULT 1
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_lock IS
    'beehive_acquire for long waits: it keeps no snapshot. Not inside a transaction block.';

CREATE FUNCTION beehive_request(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    if_held text DEFAULT 'renew',
    shared boolean DEFAULT false,
    permits integer DEFAULT NULL,
    keep_alive boolean DEFAULT false,
    weight integer DEFAULT 1
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_request IS 'Joins the lock''s queue, and returns at once.';

CREATE FUNCTION beehive_await(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    wait interval DEFAULT NULL,
    thread text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_await_turn';
COMMENT ON FUNCTION beehive_await IS
    'Waits for the turn of the caller''s request, and returns the token, or NULL once wait has passed.';

CREATE FUNCTION beehive_acquire_all(
    names text[],
    node text DEFAULT @extschema@.beehive_node_id(),
    lease interval DEFAULT NULL,
    wait interval DEFAULT NULL,
    thread text DEFAULT NULL,
    shared boolean DEFAULT false,
    description text DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_acquire_all IS 'Takes all of the locks or none.';

CREATE FUNCTION beehive_acquire_any(
    names text[],
    node text DEFAULT @extschema@.beehive_node_id(),
    max_count integer DEFAULT 1,
    lease interval DEFAULT NULL,
    thread text DEFAULT NULL,
    description text DEFAULT NULL
) RETURNS TABLE (name text, token bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_acquire_any IS
    'Renews the caller''s holds among these locks, and tops them up to max_count with those that can be taken.';

CREATE FUNCTION beehive_watch(
    name text,
    token bigint DEFAULT NULL,
    wait interval DEFAULT NULL
) RETURNS SETOF @extschema@.beehive_locks LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_watch IS
    'Returns the lock''s rows once its newest live token is another than this, or wait has passed.';
