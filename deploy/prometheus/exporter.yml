# beehive's metrics, for github.com/justwatchcom/sql_exporter. docs/monitoring.md tells how to run it.
#
# The exporter puts an environment variable's value in place of each name in double braces. It calls a query's metric
# sql_NAME, and gives each of the query's values as a series of its own, with the column's name in the label "col".
# No query has a row for every lock or node, so the number of series does not grow with theirs.

jobs:
  - name: beehive
    interval: 15s
    connections: &connections
      - "{{BEEHIVE_URL}}"
    queries:
      - name: beehive_server
        help: The server's clock when it was last queried, whether it is a standby, and its connections.
        values: [clock_seconds, is_standby, waiting, max_connections]
        query: |
          SELECT extract(epoch FROM now()) AS clock_seconds, pg_is_in_recovery()::int AS is_standby,
                 waiting, current_setting('max_connections')::int AS max_connections
          FROM beehive_stats

      - name: beehive_stats
        help: Counters of the whole server, which start again from zero when it restarts.
        values: [grants, renewals, refusals, releases, takeovers, heartbeats, waits, timeouts, deadlocks, evictions,
                 forced_unlocks, guard_failures, rows_cleaned, seconds_waited, seconds_held]
        query: |
          SELECT *, extract(epoch FROM time_waited) AS seconds_waited, extract(epoch FROM time_held) AS seconds_held
          FROM beehive_stats

      # The names come from the list, since a lock that was never taken, or has been cleaned up, has no row.
      - name: beehive_leader
        help: The number of live holds of each lock in BEEHIVE_LEADERS.
        labels: [name]
        values: [holders]
        allow_zero_rows: true
        query: |
          SELECT DISTINCT leaders.name,
                 (SELECT count(*) FROM beehive_status(leaders.name) WHERE state = 'held') AS holders
          FROM jsonb_array_elements_text($json$ {{BEEHIVE_LEADERS}} $json$) AS leaders (name)

      - name: beehive_queue
        help: The ten longest queues of five or more waiters.
        labels: [name]
        values: [length]
        allow_zero_rows: true
        query: |
          SELECT name, count(*) AS length FROM beehive_requests
          GROUP BY name HAVING count(*) >= 5 ORDER BY length DESC, name LIMIT 10

  # These queries read every lock, or a job's whole history.
  - name: beehive_scans
    interval: 1m
    connections: *connections
    queries:
      - name: beehive_locks
        help: The locks in each state, the places in all queues, and the size of the table.
        values: [held, expired, pending, free, requests, table_bytes]
        query: |
          SELECT counts.*, report ->> 'requests' AS requests, report ->> 'table_bytes' AS table_bytes
          FROM beehive_report() AS report,
               jsonb_to_record(report -> 'locks') AS counts (held bigint, expired bigint, pending bigint, free bigint)

      # The message would make a new series whenever a figure in it changed, so only the job that it quotes is kept.
      # Prometheus has its own use for a label called "job".
      - name: beehive_warning
        help: The number of warnings that beehive_report() gives with each code.
        labels: [code, job_name]
        values: [count]
        allow_zero_rows: true
        query: |
          SELECT code, count(*),
                 CASE WHEN code ~ '^(job|schedules)_' THEN substring(message FROM '"(.*)"') ELSE '' END AS job_name
          FROM jsonb_to_recordset(beehive_report() -> 'warnings') AS warnings (code text, message text)
          GROUP BY code, job_name

      # A leader is meant to keep its lock, and a finished job's record stays held for its retention.
      - name: beehive_long_hold
        help: The ten locks that have been held the longest, of those past their limit in BEEHIVE_HOLD_LIMITS.
        labels: [name]
        values: [seconds]
        allow_zero_rows: true
        query: |
          WITH limits AS MATERIALIZED (
              SELECT key AS prefix, value::interval AS longest FROM jsonb_each_text($json$ {{BEEHIVE_HOLD_LIMITS}} $json$)
          )
          SELECT name, extract(epoch FROM now() - min(acquired_at)) AS seconds
          FROM beehive_held_locks
          WHERE job_state IS DISTINCT FROM 'finished'
            AND NOT $json$ {{BEEHIVE_LEADERS}} $json$::jsonb ? name
            AND now() - acquired_at > (SELECT longest FROM limits WHERE name ^@ prefix ORDER BY length(prefix) DESC LIMIT 1)
          GROUP BY name ORDER BY seconds DESC, name LIMIT 10

      # The report names only ten overdue jobs, and no paused one.
      - name: beehive_schedule
        help: Each job that is overdue or paused.
        labels: [job_name]
        values: [is_overdue, is_paused]
        allow_zero_rows: true
        query: |
          SELECT job AS job_name, (state = 'overdue')::int AS is_overdue, (state = 'paused')::int AS is_paused
          FROM beehive_schedules WHERE state IN ('overdue', 'paused')

      # If the variable is not set, the exporter leaves its name and the braces as they are.
      - name: beehive_job
        help: The time since each job in BEEHIVE_JOBS last succeeded (infinite if it has not), and the most allowed.
        labels: [job_name]
        values: [seconds_since_success, limit_seconds]
        allow_zero_rows: true
        query: |
          SELECT key AS job_name, extract(epoch FROM value::interval) AS limit_seconds,
                 (SELECT coalesce(extract(epoch FROM now() - max(finished_at)), 'Infinity')
                  FROM beehive_job_runs WHERE job = key AND state = 'succeeded') AS seconds_since_success
          FROM jsonb_each_text(nullif(trim($json$ {{BEEHIVE_JOBS}} $json$), '{' || '{BEEHIVE_JOBS}' || '}')::jsonb)
