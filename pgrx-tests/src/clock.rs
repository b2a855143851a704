//! A wall clock that a test can step, through `preload/clock.rs`. The monotonic clock stays real.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Mutex, PoisonError};

use crate::Sandbox;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libclock.so"));
const LIBRARY_FILE: &str = "clock.so";
const OFFSET_LINK: &str = "offset";

/// The wall clock of the servers that are built with it. Keep it for as long as they run.
pub struct FakeClock {
    sandbox: Sandbox,
    offset_seconds: Mutex<i64>,
}

impl FakeClock {
    /// A clock that tells the real time until it is stepped.
    pub fn new() -> Self {
        let clock = Self {
            sandbox: Sandbox::new(),
            offset_seconds: Mutex::new(0),
        };
        // A copy, since the user who runs the servers may not be able to read the checkout.
        clock.sandbox.write(LIBRARY_FILE, LIBRARY);
        clock.step(0);
        clock
    }

    /// Steps it forwards, or backwards if negative. The servers' next reading shows the step.
    pub fn step(&self, seconds: i64) {
        let mut offset = self
            .offset_seconds
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *offset += seconds;
        let next = self.sandbox.dir().join("next");
        symlink(offset.to_string(), &next).expect("symlink");
        fs::rename(next, self.sandbox.dir().join(OFFSET_LINK)).expect("rename");
    }

    /// How far it is ahead of the real time.
    pub fn offset_seconds(&self) -> i64 {
        *self
            .offset_seconds
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The variables that give a program this clock.
    pub fn environment(&self) -> [(OsString, OsString); 2] {
        [
            ("LD_PRELOAD", LIBRARY_FILE),
            ("BEEHIVE_CLOCK_OFFSET", OFFSET_LINK),
        ]
        .map(|(name, file)| (name.into(), self.sandbox.dir().join(file).into()))
    }
}

impl Default for FakeClock {
    fn default() -> Self {
        Self::new()
    }
}
