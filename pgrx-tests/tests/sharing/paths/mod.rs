//! Paths: one hold, with one lease, that excludes the names above it and the paths below it.

mod exclusion;
mod one_hold;
mod queue;
mod races;
mod size;
mod survival;
mod wake_ups;

use beehive_tests::{Conn, Inspect, literal};

/// Waits for a path, and gives `t`.
fn acquire(path: &str) -> String {
    format!("SELECT beehive_acquire_path({}) IS NOT NULL", literal(path))
}

fn unlock(name: &str) -> String {
    format!("SELECT beehive_unlock({})", literal(name))
}

/// Calls under the connection's default node.
trait Paths {
    /// Whether a try gets the path.
    fn tries_path(&mut self, path: &str) -> bool;

    /// Whether a try would get the path. Nothing stays held.
    fn could_take(&mut self, path: &str) -> bool;

    /// Takes a path that must be available, and returns the token.
    fn takes_path(&mut self, path: &str) -> i64;

    /// Takes a path, waits until the hold has expired, and returns its token.
    fn outlives_path(&mut self, path: &str) -> i64;

    /// How many rows the table has that mark an ancestor.
    fn intents(&mut self) -> i64;
}

impl Paths for Conn {
    #[track_caller]
    fn tries_path(&mut self, path: &str) -> bool {
        let path = literal(path);
        self.is(&format!(
            "SELECT beehive_acquire_path({path}, wait => '0') IS NOT NULL"
        ))
    }

    #[track_caller]
    fn could_take(&mut self, path: &str) -> bool {
        self.run("BEGIN");
        let is_granted = self.tries_path(path);
        self.run("ROLLBACK");
        is_granted
    }

    #[track_caller]
    fn takes_path(&mut self, path: &str) -> i64 {
        let path = literal(path);
        self.int(&format!("SELECT beehive_acquire_path({path}, wait => '0')"))
    }

    #[track_caller]
    fn outlives_path(&mut self, path: &str) -> i64 {
        let token = self.int(&format!(
            "SELECT beehive_acquire_path('{path}', lease => '1 ms', wait => '0')"
        ));
        self.wait_for_expiry(path);
        token
    }

    #[track_caller]
    fn intents(&mut self) -> i64 {
        self.int("SELECT count(*) FROM beehive_private.entries WHERE lane IN (-1, -2)")
    }
}
