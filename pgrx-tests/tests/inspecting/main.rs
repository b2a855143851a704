//! Finding out what is going on: lists, following a prefix, events, the history, the report and monitoring.

mod columns;
mod events;
mod follow;
mod follow_elsewhere;
mod history;
mod list;
mod monitoring;
mod report;
mod stats;

use beehive_tests::{Conn, Database, Pending, literal};

fn follow_sql(prefix: &str, version: &str, wait: &str) -> String {
    let [prefix, version, wait] = [prefix, version, wait].map(literal);
    format!("CALL beehive_follow({prefix}, {version}, wait => {wait})")
}

/// The version of the live holds under `prefix` now.
fn version(conn: &mut Conn, prefix: &str) -> String {
    conn.text(&format!("CALL beehive_follow({})", literal(prefix)))
}

/// A call that is waiting for the holds under `prefix` to change, and their version now.
fn follower(db: &Database, prefix: &str) -> (Pending, String) {
    let mut conn = db.connect();
    let seen = version(&mut conn, prefix);
    (conn.block(&follow_sql(prefix, &seen, "1 hour")), seen)
}

/// Takes the locks `{prefix}1` to `{prefix}{count}` for an hour.
fn take_numbered(conn: &mut Conn, prefix: &str, count: u32) {
    assert!(conn.is(&format!(
        "SELECT beehive_acquire_all(array_agg('{prefix}' || n), lease => '1 hour')
         FROM generate_series(1, {count}) n"
    )));
}
