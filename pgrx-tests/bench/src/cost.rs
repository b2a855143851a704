//! What a stretch of work costs the database.

use std::time::Duration;

use beehive_tests::{Conn, Database};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Totals for a server that does nothing else.
pub struct Cost {
    pub transaction_ids: f64,
    /// Rows that were updated or deleted, in any table of the database.
    pub dead_rows: f64,
    pub wal_bytes: f64,
    /// Of the database's tables, with their indexes.
    pub growth_bytes: f64,
}

impl Cost {
    /// `work` must close its connections, and no other may be open: a backend's counts of rows are
    /// sure to be published only when it ends.
    pub fn of<T>(database: &Database, work: impl FnOnce() -> T) -> (Self, T) {
        let mut observer = database.connect();
        let before = Self::so_far(&mut observer);
        let result = work();
        let after = Self::so_far(&mut observer);
        let cost = Self {
            transaction_ids: after.transaction_ids - before.transaction_ids,
            dead_rows: after.dead_rows - before.dead_rows,
            wal_bytes: after.wal_bytes - before.wal_bytes,
            growth_bytes: after.growth_bytes - before.growth_bytes,
        };
        (cost, result)
    }

    fn so_far(observer: &mut Conn) -> Self {
        observer.wait_until(
            "SELECT count(*) = 1 FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND datname = current_database()",
        );
        let mut read = |query: &str| observer.int(&format!("SELECT {query}")) as f64;
        Self {
            transaction_ids: read("pg_snapshot_xmax(pg_current_snapshot())"),
            dead_rows: read("sum(n_tup_upd + n_tup_del) FROM pg_stat_user_tables"),
            wal_bytes: read("pg_current_wal_insert_lsn() - '0/0'"),
            growth_bytes: read("sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"),
        }
    }
}

/// The server's own lasting processes.
pub fn background_pids(database: &Database) -> Vec<i32> {
    let pids = database.connect().rows(
        "SELECT pid FROM pg_stat_activity
         WHERE backend_type NOT IN ('client backend', 'autovacuum worker')",
    );
    Vec::from_iter(pids.iter().map(|pid| pid.parse().expect("a process id")))
}

/// The share of one core that these processes use while `meanwhile` runs.
pub fn percent_of_a_core(pids: &[i32], meanwhile: impl FnOnce()) -> f64 {
    let used_by = |pid: &i32| {
        let time = clock_getcpuclockid(Pid::from_raw(*pid)).and_then(|clock| clock.now());
        Duration::from(time.expect("a server process's processor time"))
    };
    let used = || pids.iter().map(used_by).sum::<Duration>();
    let before = used();
    let elapsed = crate::turn::timed(meanwhile);
    100.0 * (used() - before).div_duration_f64(elapsed)
}
