
-- Staying alive, and fencing.

CREATE FUNCTION beehive_heartbeat(node text DEFAULT @extschema@.beehive_node_id()) RETURNS text[]
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_heartbeat IS
    'Renews every hold and request of the node, and returns the names that it has lost.';

CREATE PROCEDURE beehive_attend(
    node text DEFAULT @extschema@.beehive_node_id(),
    held bigint[] DEFAULT NULL,
    wait interval DEFAULT NULL,
    INOUT news jsonb DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_attend IS
    'Renews all that the node has, takes the locks whose turn has come, and waits until its holds are others than held.';

CREATE FUNCTION beehive_guard(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    thread text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_guard IS
    'Lets this transaction commit only if the caller''s hold has not ended. Otherwise 55000.';
