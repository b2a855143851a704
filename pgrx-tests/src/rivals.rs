//! Nodes that want the same lock.

use crate::{Conn, Database, Inspect};

/// The nodes `a` and `b`, in a database of their own.
pub fn rivals() -> (Conn, Conn) {
    let db = Database::new();
    (db.node("a"), db.node("b"))
}

/// Has `rival` wait for `x`, and checks that it got it no sooner than `earliest`, an expression.
#[track_caller]
pub fn assert_taken_no_sooner(db: &Database, earliest: &str) {
    let mut rival = db.node("rival");
    rival.run("SELECT beehive_acquire('x', wait => '1 min')");
    let columns = format!("node, acquired_at >= {earliest}");
    assert_eq!(rival.status("x", &columns), "rival|t");
}
