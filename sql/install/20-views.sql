
-- The views are backed by functions, which check the caller's level and see uncommitted grants.

CREATE FUNCTION beehive_private.list_locks() RETURNS TABLE (
    name text, state text, node text, thread text, mode text, token bigint, hold_count integer,
    acquired_at timestamptz, renewed_at timestamptz, expires_at timestamptz, lease interval,
    description text, metadata jsonb, role text, client_addr inet, application_name text, pid integer, permits integer,
    free_since timestamptz, job_state text, weight integer, is_path boolean, recalled_at timestamptz
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_locks';
COMMENT ON FUNCTION beehive_private.list_locks IS 'The rows of beehive_locks.';

CREATE VIEW beehive_locks AS SELECT * FROM beehive_private.list_locks();
COMMENT ON VIEW beehive_locks IS 'A row for each hold and each free lock. For one lock, beehive_status is faster.';

CREATE VIEW beehive_held_locks AS SELECT * FROM beehive_private.list_locks() WHERE state OPERATOR(pg_catalog.=) 'held';
COMMENT ON VIEW beehive_held_locks IS 'The rows of beehive_locks that are held.';

CREATE FUNCTION beehive_private.list_requests() RETURNS TABLE (
    name text, "position" integer, node text, thread text, mode text, requested_at timestamptz,
    permits integer, pid integer, weight integer
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_requests';
COMMENT ON FUNCTION beehive_private.list_requests IS 'The rows of beehive_requests.';

CREATE VIEW beehive_requests AS SELECT * FROM beehive_private.list_requests();
COMMENT ON VIEW beehive_requests IS 'The queue of each lock. A blocked caller has a pid.';

CREATE FUNCTION beehive_private.list_jobs() RETURNS TABLE (
    name text, job text, node text, state text, attempt integer,
    started_at timestamptz, finished_at timestamptz, expires_at timestamptz
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_jobs';
COMMENT ON FUNCTION beehive_private.list_jobs IS 'The rows of beehive_jobs.';

CREATE VIEW beehive_jobs AS SELECT * FROM beehive_private.list_jobs();
COMMENT ON VIEW beehive_jobs IS 'Jobs that are running, finished or abandoned.';

CREATE FUNCTION beehive_private.list_heartbeats() RETURNS TABLE (node text, at timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_heartbeats';
COMMENT ON FUNCTION beehive_private.list_heartbeats IS 'The latest heartbeats of each node.';

CREATE VIEW beehive_nodes AS
    SELECT node, pg_catalog.count(*) FILTER (WHERE is_held) AS holds, pg_catalog.max(at) AS last_seen_at
    FROM (
        SELECT node, state OPERATOR(pg_catalog.=) 'held' AS is_held, renewed_at AS at
        FROM beehive_private.list_locks() WHERE node IS NOT NULL
        UNION ALL
        SELECT node, false, at FROM beehive_private.list_heartbeats()
    ) AS signs
    GROUP BY node;
COMMENT ON VIEW beehive_nodes IS 'Each node that has a hold or has sent a heartbeat, with its number of live holds.';

CREATE FUNCTION beehive_private.list_events() RETURNS TABLE (
    at timestamptz, event text, name text, node text, by_node text, by_role text, reason text, thread text, token bigint
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_events';
COMMENT ON FUNCTION beehive_private.list_events IS 'The rows of beehive_events.';

CREATE VIEW beehive_events AS SELECT * FROM beehive_private.list_events();
COMMENT ON VIEW beehive_events IS 'Takeovers, recalls, forced unlocks and evictions. node, thread and token are the loser''s.';

CREATE FUNCTION beehive_private.list_stats() RETURNS TABLE (
    started_at timestamptz, grants bigint, renewals bigint, refusals bigint, releases bigint, takeovers bigint,
    heartbeats bigint, waits bigint, timeouts bigint, deadlocks bigint, evictions bigint, forced_unlocks bigint,
    guard_failures bigint, rows_cleaned bigint, waiting bigint, time_waited interval, time_held interval
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'beehive_stats';
COMMENT ON FUNCTION beehive_private.list_stats IS 'The row of beehive_stats.';

CREATE VIEW beehive_stats AS SELECT * FROM beehive_private.list_stats();
COMMENT ON VIEW beehive_stats IS 'Counters of the whole server since it started, and how many calls are waiting now.';

CREATE FUNCTION beehive_private.list_grants() RETURNS TABLE (role text, level text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_grants';
COMMENT ON FUNCTION beehive_private.list_grants IS 'The rows of beehive_grants.';

CREATE VIEW beehive_grants AS SELECT * FROM beehive_private.list_grants();
COMMENT ON VIEW beehive_grants IS 'The levels given with beehive_grant.';
