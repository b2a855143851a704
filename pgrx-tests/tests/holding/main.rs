//! Keeping a hold and relying on it: heartbeats, holds that live with their connection, guarded
//! writes, and holders that freeze or vanish.

mod attend;
mod bank;
mod commit_hooks;
mod eviction;
mod foreign_tables;
mod frozen;
mod guard;
mod guard_at_commit;
mod heartbeat;
mod keep_alive;
mod keep_alive_sessions;
mod losses;
mod namespaces;
mod own_holds;
mod recall;
mod timeout;
mod vanishing;

use beehive_tests::{Conn, Database, HEARTBEAT, Inspect, TRY, UNLOCK};

/// A new database, and connections of `a`, whose hold of `x` has expired, and of `b`.
fn expired_hold_of_a(lease: &str) -> (Database, Conn, Conn) {
    let db = Database::new();
    let (mut a, b) = (db.node("a"), db.node("b"));
    a.run(&format!("SELECT beehive_acquire('x', lease => '{lease}')"));
    a.wait_for_expiry("x");
    (db, a, b)
}
