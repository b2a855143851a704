//! The promises through crashes, restarts, failover, clock steps, poolers and heavy load.

mod clock;
mod crashes;
mod failover;
mod in_place;
mod load;
mod pooler;
mod restarts;

use beehive_tests::{
    APP, Database, FakeClock, HEARTBEAT, RENEW, Server, ServerBuilder, TRY, UNLOCK, acquire,
    assert_taken_no_sooner, start,
};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;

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

/// Has `b` take `x` without waiting, and checks that its token is greater than `earlier`.
#[track_caller]
fn assert_free_with_a_token_above(db: &Database, earlier: i64) {
    let token = db.node("b").int("SELECT beehive_acquire('x', wait => '0')");
    assert!(token > earlier, "{token} after {earlier}");
}
