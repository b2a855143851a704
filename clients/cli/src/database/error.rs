//! A failed call, and whether to make it again.

use std::fmt::Display;

use crate::exit::{self, Failure};

#[derive(Debug)]
pub struct Error {
    /// None if the server did not answer.
    pub sqlstate: Option<String>,
    pub message: String,
}

impl Error {
    pub fn without_sqlstate(message: impl Display) -> Self {
        Self {
            sqlstate: None,
            message: message.to_string(),
        }
    }

    /// Whether the hold is no longer the caller's.
    pub fn is_loss(&self) -> bool {
        self.sqlstate.as_deref() == Some("55000")
    }

    /// Whether the same call may succeed later, or on another of the hosts.
    pub fn is_transient(&self) -> bool {
        const CODES: [&str; 8] = [
            "08",    // The connection failed, or the standby did not confirm the commit.
            "53",    // Out of connections, memory or disk.
            "57",    // Cancelled, shutting down, starting up, or quiet after a promotion.
            "25006", // The server has become a standby.
            "40001", // A serialization failure.
            "40P01", // A deadlock.
            "42P16", // The extension was updated during the call.
            "55P03", // lock_timeout.
        ];
        (self.sqlstate.as_ref()).is_none_or(|code| CODES.iter().any(|it| code.starts_with(it)))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        const UNDEFINED_FUNCTION: &str = "42883";
        if error.is_transient() {
            Self::new(exit::NOT_ACQUIRED, error.message)
        } else if error.sqlstate.as_deref() == Some(UNDEFINED_FUNCTION) {
            let cause = error.message.lines().next().unwrap_or_default();
            let cure = "Run CREATE EXTENSION beehive or ALTER EXTENSION beehive UPDATE in this \
                        database, and have the extension's schema on the search_path.";
            Self::new(exit::FAILED, format!("{cause}\n{cure}"))
        } else {
            Self::new(exit::FAILED, error.message)
        }
    }
}
