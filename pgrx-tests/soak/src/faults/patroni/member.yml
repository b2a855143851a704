# One member's configuration, as a Rust format string.
scope: soak
name: {name}
restapi:
  listen: {peers}:{api_port}
  connect_address: {peers}:{api_port}
# Version 2 of etcd's API. With version 3, Debian 12's Patroni writes the leader's key without comparing it,
# so one that wakes from a freeze can take the key from its successor, whose commits are then rewound.
etcd:
  host: {peers}:{etcd_port}
  # Otherwise the member would learn the other members' ports of etcd, and get around a partition.
  use_proxies: true
watchdog:
  # It would answer a freeze by resetting the machine.
  mode: "off"
bootstrap:
  initdb: [no-sync, auth: trust, encoding: UTF8, locale: C, wal-segsize: "1"]
  dcs:
    # Short, so that a run has many failovers. Patroni 3.1.1 and later raise ttl to 20.
    ttl: 7
    loop_wait: 1
    retry_timeout: 3
    synchronous_mode: {is_synchronous}
    synchronous_mode_strict: {is_synchronous}
    maximum_lag_on_failover: 1000000000
    postgresql:
      use_pg_rewind: true
      remove_data_directory_on_rewind_failure: true
      parameters: {{ {parameters} }}
postgresql:
  listen: 127.0.0.1,{peers}:{port}
  connect_address: {peers}:{port}
  bin_dir: "{bin}"
  data_dir: "{dir}/data"
  pgpass: "{dir}/pgpass"
  basebackup: [no-sync, checkpoint: fast]
  authentication:
    superuser:
      username: postgres
    replication:
      username: replicator
  pg_hba:
    - host all all 127.0.0.0/8 trust
    - host replication all 127.0.0.0/8 trust
