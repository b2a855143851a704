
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
