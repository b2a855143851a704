//! Looking at locks and backends through a connection.

use crate::{Conn, literal};

/// Questions that many tests ask.
pub trait Inspect {
    /// The nodes that have a live hold of the lock, sorted, with spaces between them.
    fn holders(&mut self, name: &str) -> String;

    /// The nodes in the lock's queue, from its head, with spaces between them.
    fn queue(&mut self, name: &str) -> String;

    /// The server's time.
    fn now(&mut self) -> String;

    /// A column of the lock's only row.
    fn status(&mut self, name: &str, column: &str) -> String;

    /// Waits until every hold of the lock has expired.
    fn wait_for_expiry(&mut self, name: &str);

    /// Waits until the lock's queue is `nodes`.
    fn wait_for_queue(&mut self, name: &str, nodes: &str);

    /// Waits until a backend is blocked in beehive or on one of PostgreSQL's locks.
    fn wait_for_block(&mut self, pid: i32);

    /// Waits until a backend has gone.
    fn wait_for_exit(&mut self, pid: i32);

    /// Runs a statement, and counts the pages that it read from the buffer cache or from disk.
    fn pages_touched(&mut self, sql: &str) -> i64;

    /// Lets a lease or a timeout of this length pass.
    fn outlast(&mut self, interval: &str);
}

fn queue_sql(name: &str) -> String {
    format!(
        "SELECT coalesce(string_agg(node, ' ' ORDER BY position), '')
         FROM beehive_requests WHERE name = '{name}'"
    )
}

impl Inspect for Conn {
    #[track_caller]
    fn holders(&mut self, name: &str) -> String {
        let sql =
            format!("SELECT node FROM beehive_status('{name}') WHERE state = 'held' ORDER BY 1");
        self.rows(&sql).join(" ")
    }

    #[track_caller]
    fn queue(&mut self, name: &str) -> String {
        self.text(&queue_sql(name))
    }

    #[track_caller]
    fn now(&mut self) -> String {
        self.text("SELECT clock_timestamp()")
    }

    #[track_caller]
    fn status(&mut self, name: &str, column: &str) -> String {
        self.text(&format!("SELECT {column} FROM beehive_status('{name}')"))
    }

    #[track_caller]
    fn wait_for_expiry(&mut self, name: &str) {
        self.wait_until(&format!(
            "SELECT bool_and(state = 'expired') FROM beehive_status('{name}')"
        ));
    }

    #[track_caller]
    fn wait_for_queue(&mut self, name: &str, nodes: &str) {
        self.wait_until(&format!("SELECT ({}) = '{nodes}'", queue_sql(name)));
    }

    #[track_caller]
    fn wait_for_block(&mut self, pid: i32) {
        self.wait_until(&format!(
            "SELECT wait_event_type IN ('Extension', 'Lock') FROM pg_stat_activity WHERE pid = {pid}"
        ));
    }

    #[track_caller]
    fn wait_for_exit(&mut self, pid: i32) {
        self.wait_until(&format!(
            "SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = {pid}"
        ));
    }

    #[track_caller]
    fn pages_touched(&mut self, sql: &str) -> i64 {
        let plan = self.text(&format!(
            "EXPLAIN (ANALYZE, BUFFERS, TIMING off, FORMAT JSON) {sql}"
        ));
        self.int(&format!(
            "SELECT (top -> 'Shared Hit Blocks')::bigint + (top -> 'Shared Read Blocks')::bigint
             FROM jsonb_extract_path({}, '0', 'Plan') top",
            literal(&plan)
        ))
    }

    #[track_caller]
    fn outlast(&mut self, interval: &str) {
        self.run(&format!("SELECT pg_sleep_for('{interval}')"));
    }
}

/// The first word of a field of `/proc/<pid>/status`.
pub fn process_status(pid: i32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process lives");
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(field)?
                .strip_prefix(':')?
                .split_whitespace()
                .next()
        })
        .unwrap_or_else(|| panic!("no {field} in {status}"))
        .to_owned()
}
