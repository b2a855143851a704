//! The promises through crashes, failover, clock steps, frozen clients, backups and poolers.

mod backups;
mod bounded;
mod clock;
mod costs_of_crowds;
mod costs_of_history;
mod crashes;
mod failover;
mod frozen;
mod in_place;
mod pause;
mod pooler;
mod publication;
mod restarts;
mod standby;
mod standby_warnings;

use beehive_tests::{Database, FakeClock, Inspect, Server, ServerBuilder};

const TRY: &str = "SELECT beehive_try_acquire('x')";
const RENEW: &str = "SELECT beehive_renew('x')";
const UNLOCK: &str = "SELECT beehive_unlock('x')";
const HEARTBEAT: &str = "SELECT beehive_heartbeat()";
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;

/// The name of the database that has the extension.
const APP: &str = "app";

/// Starts a server, and creates [`APP`] in it. The tests end processes, never the machine, so what
/// a server has written survives without fsync.
fn start(builder: ServerBuilder) -> (Server, Database) {
    let server = builder.set("fsync", "off").start();
    let db = server.create_database(APP);
    (server, db)
}

/// A server whose wall clock the test steps.
struct Timed {
    server: Server,
    db: Database,
    clock: FakeClock,
}

impl Timed {
    fn start(builder: ServerBuilder) -> Self {
        let clock = FakeClock::new();
        let (server, db) = start(builder.clock(&clock));
        Self { server, db, clock }
    }

    /// Stops the server, and starts it this much later by its clock.
    fn outage(&mut self, seconds: i64) {
        self.server.stop();
        self.clock.step(seconds);
        self.server.start();
    }
}

/// An acquisition of `x` for this lease.
fn acquire(lease: &str) -> String {
    format!("SELECT beehive_acquire('x', lease => '{lease}')")
}

/// Has `rival` wait for `x`, and checks that it got it no sooner than `earliest`, an expression.
#[track_caller]
fn assert_taken_no_sooner(db: &Database, earliest: &str) {
    let mut rival = db.node("rival");
    rival.run("SELECT beehive_acquire('x', wait => '1 min')");
    let columns = format!("node, acquired_at >= {earliest}");
    assert_eq!(rival.status("x", &columns), "rival|t");
}

/// Has `b` take `x` without waiting, and checks that its token is greater than `earlier`.
#[track_caller]
fn assert_free_with_a_token_above(db: &Database, earlier: i64) {
    let token = db.node("b").int("SELECT beehive_acquire('x', wait => '0')");
    assert!(token > earlier, "{token} after {earlier}");
}
