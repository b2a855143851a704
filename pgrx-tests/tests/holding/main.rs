//! Heartbeats, holds that live with their connection, and guarded writes.

mod bank;
mod guard;
mod guard_at_commit;
mod heartbeat;
mod keep_alive;
mod losses;
mod namespaces;
mod vanishing;

use beehive_tests::{Conn, Database, Inspect};

const HEARTBEAT: &str = "SELECT beehive_heartbeat()";
const TRY: &str = "SELECT beehive_try_acquire('x')";
const UNLOCK: &str = "SELECT beehive_unlock('x')";

/// A new database, and connections of `a`, whose hold of `x` has expired, and of `b`.
fn expired_hold_of_a(lease: &str) -> (Database, Conn, Conn) {
    let db = Database::new();
    let (mut a, b) = (db.node("a"), db.node("b"));
    a.run(&format!("SELECT beehive_acquire('x', lease => '{lease}')"));
    a.wait_for_expiry("x");
    (db, a, b)
}
