//! A client that follows the locks of one pool.

use std::time::Duration;

use super::Client;
use crate::history::{Event, Op, Pool, Reply};
use crate::limits::interval;

impl Client<'_> {
    /// Waits for one change after another, until the run is over. Its version outlasts connections
    /// and servers.
    pub fn follow(mut self, pool: Pool) -> Vec<Event> {
        let mut seen = Box::<str>::default();
        while !self.world.is_over() {
            let wait = interval(Duration::from_millis(self.rng.u64(..50)));
            let sql = format!("CALL beehive_follow('{pool}', '{seen}', '{wait}')");
            let read = |version: &str| Reply::Version(version.into());
            if let Reply::Version(now) = self.ask(Op::Follow, Some(pool.lock(0)), &sql, read) {
                seen = now;
            }
            self.pause(Duration::from_millis(10));
        }
        self.into_events()
    }
}
