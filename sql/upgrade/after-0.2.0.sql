
-- What 0.3.0 changed. A database that comes from 0.1.0 lacks what is dropped only IF EXISTS.

-- First, since ALTER TABLE and CREATE INDEX call it, and a new container image lacks its library.
DROP EVENT TRIGGER IF EXISTS beehive_protect_tables;
DROP FUNCTION IF EXISTS beehive_private.protect_tables();

DROP INDEX IF EXISTS beehive_private.entries_by_name, beehive_private.entries_by_node;
CREATE INDEX entries_by_name ON beehive_private.entries (name, lane, place) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));
CREATE INDEX entries_by_node ON beehive_private.entries (node_key, holder_key) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));

-- Recall.
ALTER TABLE beehive_private.entries ADD COLUMN job_timeout bigint, ADD COLUMN recalled_at timestamptz, ADD COLUMN recall_reason text;
ALTER TABLE beehive_private.entries ALTER recall_reason SET STORAGE PLAIN;
CREATE FUNCTION beehive_recall(
    name text,
    node text DEFAULT NULL,
    token bigint DEFAULT -9223372036854775807,
    reason text DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_recall IS
    'Keeps the lock''s holds, or those of this node or token, from being renewed. Returns how many.';
ALTER FUNCTION beehive_private.list_locks RENAME TO list_locks_old;
CREATE FUNCTION beehive_private.list_locks() RETURNS TABLE (
    name text, state text, node text, thread text, mode text, token bigint, hold_count integer,
    acquired_at timestamptz, renewed_at timestamptz, expires_at timestamptz, lease interval,
    description text, metadata jsonb, role text, client_addr inet, application_name text, pid integer, permits integer,
    free_since timestamptz, job_state text, weight integer, is_path boolean, recalled_at timestamptz
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_locks';
COMMENT ON FUNCTION beehive_private.list_locks IS 'The rows of beehive_locks.';
CREATE OR REPLACE VIEW @extschema@.beehive_locks AS SELECT * FROM beehive_private.list_locks();
CREATE OR REPLACE VIEW @extschema@.beehive_held_locks AS
    SELECT * FROM beehive_private.list_locks() WHERE state OPERATOR(pg_catalog.=) 'held';
CREATE OR REPLACE VIEW @extschema@.beehive_nodes AS
    SELECT node, pg_catalog.count(*) FILTER (WHERE is_held) AS holds, pg_catalog.max(at) AS last_seen_at
    FROM (
        SELECT node, state OPERATOR(pg_catalog.=) 'held' AS is_held, renewed_at AS at
        FROM beehive_private.list_locks() WHERE node IS NOT NULL
        UNION ALL
        SELECT node, false, at FROM beehive_private.list_heartbeats()
    ) AS signs
    GROUP BY node;
DROP FUNCTION beehive_private.list_locks_old();
COMMENT ON VIEW @extschema@.beehive_events IS
    'Takeovers, recalls, forced unlocks and evictions. node, thread and token are the loser''s.';

-- These describe one cluster, so they are not dumped. See src/store/failover.rs.
CREATE SEQUENCE beehive_private.lease_ceiling MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.lease_ceiling IS 'The longest lease in use, by which a promoted standby pauses.';
CREATE SEQUENCE beehive_private.promoted_at MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promoted_at IS 'The moment and the timeline of the latest promotion.';
CREATE SEQUENCE beehive_private.promotion_pause MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promotion_pause IS 'The pause after that promotion, in microseconds.';

CREATE FUNCTION beehive_end_quiet() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_end_quiet IS
    'Ends the pause after a promotion, for a caller who knows that nothing was lost. False if there was none.';

CREATE PROCEDURE beehive_attend(
    node text DEFAULT @extschema@.beehive_node_id(),
    held bigint[] DEFAULT NULL,
    wait interval DEFAULT NULL,
    INOUT news jsonb DEFAULT NULL
) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE beehive_attend IS
    'Renews all that the node has, takes the locks whose turn has come, and waits until its holds are others than held.';

-- A retention of 0 is what marks the hold of a scheduled attempt, and 0.2.0's beehive_job_extend overwrote it.
DO $$
DECLARE
    given_role constant text := pg_catalog.current_setting('session_replication_role');
BEGIN
    PERFORM pg_catalog.set_config('session_replication_role', 'replica', true);
    UPDATE beehive_private.entries AS hold SET job_retention = 0
    FROM beehive_private.job_runs AS attempt
    WHERE attempt.section OPERATOR(pg_catalog.=) 1 AND attempt.state OPERATOR(pg_catalog.=) 'running'
        AND hold.name OPERATOR(pg_catalog.=) attempt.name AND hold.token OPERATOR(pg_catalog.=) attempt.token
        AND hold.job_retention OPERATOR(pg_catalog.<>) 0;
    PERFORM pg_catalog.set_config('session_replication_role', given_role, true);
END $$;
