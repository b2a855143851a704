//! Exit codes, and messages to the user.

use std::fmt::Display;
use std::io;

use nix::sys::signal::Signal;

use crate::{stderr, visible};

/// The job or the holder that was named does not exist.
pub const NO_MATCH: u8 = 1;
/// The command had to be stopped. `EX_UNAVAILABLE` in sysexits.h.
pub const STOPPED: u8 = 69;
/// The command did not run, but might if tried again. `EX_TEMPFAIL` in sysexits.h.
pub const NOT_ACQUIRED: u8 = 75;
/// The command was stopped at its timeout, as by timeout(1).
pub const TIMED_OUT: u8 = 124;
/// An error that trying again will not cure. This code and the next two are those of env(1).
pub const FAILED: u8 = 125;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// The code that a shell reports for a process that this signal ended.
pub fn by_signal(signal: Signal) -> u8 {
    128 + signal as u8
}

/// The exit code, or a failure to tell the user about.
pub type Outcome = Result<u8, Failure>;

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        let message = message.to_string();
        Self { code, message }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(FAILED, error)
    }
}

/// Writes a message to standard error, as one line whatever other people's text is in it.
pub fn say(message: impl Display) {
    let line = format!("beehive: {}\n", visible::text(&message.to_string()));
    stderr::write(line.as_bytes());
}
