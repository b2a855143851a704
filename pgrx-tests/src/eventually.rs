//! Waiting for a condition instead of a guessed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before a test calls it a hang. Generous, for loaded machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Polls until `condition` holds, and panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value, and panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
