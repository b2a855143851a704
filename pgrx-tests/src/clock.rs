//! A wall clock that a test can step, through libfaketime. The monotonic clock stays real.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::Sandbox;

const OFFSET_FILE: &str = "offset";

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
        self.sandbox.write(OFFSET_FILE, &format!("{:+}\n", *offset));
    }

    /// How far it is ahead of the real time.
    pub fn offset_seconds(&self) -> i64 {
        *self
            .offset_seconds
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The variables that give a program this clock.
    pub fn environment(&self) -> [(OsString, OsString); 5] {
        [
            ("LD_PRELOAD", library().into()),
            (
                "FAKETIME_TIMESTAMP_FILE",
                self.sandbox.dir().join(OFFSET_FILE).into(),
            ),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("NO_FAKE_STAT", "1".into()),
        ]
        .map(|(name, value)| (name.into(), value))
    }
}

impl Default for FakeClock {
    fn default() -> Self {
        Self::new()
    }
}

fn library() -> PathBuf {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .into_iter()
        .map(|dir| PathBuf::from(dir).join("faketime/libfaketime.so.1"))
        .find(|path| path.is_file())
        .expect("libfaketime is installed")
}
