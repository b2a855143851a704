//! How a user's program is started.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::isolation::Isolation;
use super::relay::Relay;

/// What becomes of the program's output.
#[derive(Clone, Serialize, Deserialize)]
pub enum Output {
    Inherit,
    /// It reaches `beehive`'s. The end of standard error is kept, or else that of standard output.
    KeepTail,
    /// Both streams are one, whose end is kept.
    Relay(Relay),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<OsString>,
    /// Set on top of `beehive`'s own environment, or on that of `isolation`.
    pub variables: Vec<(OsString, OsString)>,
    pub output: Output,
    pub isolation: Option<Isolation>,
    /// How long it may go on after `beehive`'s first SIGTERM, before it gets that signal.
    pub drain: Duration,
}

impl Program {
    pub fn new(command: &[OsString], output: Output) -> Self {
        Self {
            command: command.to_vec(),
            variables: Vec::new(),
            output,
            isolation: None,
            drain: Duration::ZERO,
        }
    }

    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable.into(), value.into()));
        self
    }
}
