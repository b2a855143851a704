//! How a user's program is started.

use std::ffi::OsString;

/// What becomes of the program's output, besides reaching `beehive`'s.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Inherit,
    /// The end of standard error is kept, or else that of standard output.
    KeepTail,
}

#[derive(Clone, PartialEq)]
pub struct Program {
    pub command: Vec<OsString>,
    /// Set on top of `beehive`'s own environment.
    pub variables: Vec<(OsString, OsString)>,
    pub output: Output,
}

impl Program {
    pub fn new(command: &[OsString], output: Output) -> Self {
        Self {
            command: command.to_vec(),
            variables: Vec::new(),
            output,
        }
    }

    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable.into(), value.into()));
        self
    }
}
