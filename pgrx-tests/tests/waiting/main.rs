//! Blocking calls, queues, shared locks, semaphores and sets of locks.

mod acquire;
mod churn;
mod deadlocks;
mod fairness;
mod if_held;
mod interruptions;
mod modes;
mod no_deadlocks;
mod procedure;
mod procedure_commits;
mod races;
mod requests;
mod sets;
mod wake_ups;
mod watch;

use beehive_tests::{Conn, Database, TRY, UNLOCK};

const ACQUIRE: &str = "SELECT beehive_acquire('x') IS NOT NULL";
const SHARE: &str = "SELECT beehive_acquire('x', shared => true) IS NOT NULL";
const AWAIT: &str = "SELECT beehive_await('x') IS NOT NULL";
const REQUEST: &str = "SELECT beehive_request('x')";

/// A new database, and the connection of node `a`, which holds the lock `x` in it.
fn held_by_a() -> (Database, Conn) {
    let db = Database::new();
    let mut a = db.node("a");
    assert!(a.is(TRY));
    (db, a)
}
