# Alerts on the metrics of exporter.yml. docs/monitoring.md tells what to do about each.

groups:
  # At Prometheus's default of one evaluation a minute, a missing leader could take over three minutes to be reported.
  - name: beehive_locks
    interval: 15s
    rules:
      - alert: BeehiveLeaderless
        expr: sql_beehive_leader == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nobody has held the leader's lock {{ $labels.name }} in {{ $labels.database }} for two minutes."

      - alert: BeehiveHeldTooLong
        expr: sql_beehive_long_hold
        labels: {severity: warning}
        annotations:
          summary: "Lock {{ $labels.name }} in {{ $labels.database }} has been held for {{ $value | humanizeDuration }}."

      # "unless" also lets through a queue that was too short to have a series five minutes ago. One burst of waiters
      # makes the expression true for five minutes only.
      - alert: BeehiveQueueGrowing
        expr: sql_beehive_queue unless sql_beehive_queue <= sql_beehive_queue offset 5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The queue of lock {{ $labels.name }} in {{ $labels.database }} keeps growing, and has {{ $value }} waiters."

      - alert: BeehiveWaitersFillConnections
        expr: sql_beehive_server{col="waiting"} / ignoring (col) sql_beehive_server{col="max_connections"} > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Calls that wait for a lock use {{ $value | humanizePercentage }} of the connections of {{ $labels.host }}."

      - alert: BeehiveClientTrouble
        expr: increase(sql_beehive_stats{col=~"takeovers|guard_failures|evictions|deadlocks"}[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "There have been {{ $labels.col }} on {{ $labels.host }} in the last ten minutes."

  # The report drops a job's warning as soon as the next run begins. Looking back five minutes keeps the alert of a job
  # that fails at every run from resolving and firing again each time.
  - name: beehive_jobs
    rules:
      - alert: BeehiveJobFailed
        expr: max_over_time(sql_beehive_warning{code="job_failed"}[5m])
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} has failed."

      - alert: BeehiveJobMissed
        expr: max_over_time(sql_beehive_warning{code="job_missed"}[5m])
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} has missed a run."

      # Another host normally retries an abandoned attempt at once.
      - alert: BeehiveJobAbandoned
        expr: sql_beehive_warning{code="job_abandoned"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} lost its lock half way, and has not been retried."

      # Both halves drop "col", so a job that is overdue in both ways has one alert.
      - alert: BeehiveJobOverdue
        expr: |
          max without (col) (sql_beehive_schedule{col="is_overdue"}) == 1
          or sql_beehive_job{col="seconds_since_success"} > ignoring (col) sql_beehive_job{col="limit_seconds"}
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} has not begun a due run, or not succeeded within its limit."

      - alert: BeehiveJobClaimedAhead
        expr: sql_beehive_warning{code="job_claimed_ahead"}
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} does not run, since a claim has skipped ahead."

      # Hosts disagree during every rolling deploy that changes a schedule.
      - alert: BeehiveSchedulesDisagree
        expr: sql_beehive_warning{code="schedules_disagree"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The hosts of job {{ $labels.job_name }} in {{ $labels.database }} disagree on its schedule."

      # Looking back keeps a restart of the exporter from starting the day again.
      - alert: BeehiveJobPaused
        expr: last_over_time(sql_beehive_schedule{col="is_paused"}[5m]) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_name }} in {{ $labels.database }} has been paused for over a day."

  - name: beehive_warnings
    rules:
      - alert: BeehiveFailoverNotSafe
        expr: sql_beehive_warning{code="failover_not_safe"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "After a failover of {{ $labels.host }}, a lock could have two holders."

      - alert: BeehiveSynchronousStandbyOptional
        expr: sql_beehive_warning{code="synchronous_standby_optional"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.host }} can grant locks without the standby that a failover promotes."

      - alert: BeehiveKeepAliveAndFailover
        expr: sql_beehive_warning{code="keep_alive_and_failover"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Holders in {{ $labels.database }} rely on keep_alive, and would not notice a failover."

      - alert: BeehivePermitsDisagree
        expr: sql_beehive_warning{code="permits_disagree"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The holders of a semaphore in {{ $labels.database }} disagree on its permits."

      - alert: BeehiveOldSnapshot
        expr: sql_beehive_warning{code="old_snapshot"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An old snapshot is bloating the lock table of {{ $labels.database }}."

      - alert: BeehiveStalledTransaction
        expr: sql_beehive_warning{code="stalled_transaction"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A transaction that changed a lock in {{ $labels.database }} is waiting for its client."

  # When a query fails or hangs, the exporter goes on serving its last result, and the alerts above see nothing wrong.
  - name: beehive_exporter
    rules:
      - alert: BeehiveExporterDown
        expr: up{job="beehive"} == 0 or absent(up{job="beehive"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape beehive's exporter."

      # An exporter that cannot parse its URL runs no query, and so reports no failed one.
      - alert: BeehiveMetricsMissing
        expr: up{job="beehive"} == 1 unless on (job, instance) sql_exporter_last_scrape_failed{sql_job=~"beehive.*"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The exporter at {{ $labels.instance }} runs none of beehive's queries."

      - alert: BeehiveMetricsStale
        expr: |
          max by (job, instance, host, database) (
            sql_exporter_last_scrape_failed{sql_job=~"beehive.*"} == 1
            or changes(sql_beehive_server{col="clock_seconds"}[2m]) == 0
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The exporter's queries on {{ $labels.database }} at {{ $labels.host }} fail or hang."

      - alert: BeehiveExporterOnStandby
        expr: sql_beehive_server{col="is_standby"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The exporter reads the standby {{ $labels.host }}, which sees none of the primary's waiters or counters."
