//! A failed call, and whether to make it again.

use std::fmt::Display;

use crate::exit::{self, Failure};

#[derive(Debug)]
pub struct Error {
    /// None unless the server refused a call.
    pub sqlstate: Option<String>,
    pub message: String,
    /// Whether the same call may succeed later, or on another of the hosts.
    pub is_transient: bool,
    /// Whether the call was sent, and may have committed all the same.
    pub may_have_worked: bool,
}

const TRANSIENT_CODES: [&str; 8] = [
    "08",    // The connection failed, or the standby did not confirm the commit.
    "53",    // Out of connections, memory or disk.
    "57",    // Cancelled, shutting down, starting up, or quiet after a promotion.
    "25006", // The server has become a standby.
    "40001", // A serialization failure.
    "40P01", // A deadlock.
    "42P16", // The extension was updated during the call.
    "55P03", // lock_timeout.
];

/// How libpq and PgBouncer, which give no telling SQLSTATE, word a mistake in the settings.
const MISTAKES: [&str; 13] = [
    "authentication failed",
    "no password supplied",
    "does not exist",
    "no such database",
    "no such user",
    "unsupported startup parameter",
    "invalid ",
    "could not match",
    "could not parse",
    "certificate",
    "does not support",
    "channel binding",
    "SSL required",
];

fn is_transient(sqlstate: &str) -> bool {
    TRANSIENT_CODES.iter().any(|it| sqlstate.starts_with(it))
}

/// libpq breaks and indents its messages.
pub fn one_line(message: &str) -> String {
    Vec::from_iter(message.lines().map(str::trim)).join(" ")
}

impl Error {
    pub fn transient(message: impl Display) -> Self {
        Self {
            sqlstate: None,
            message: one_line(&message.to_string()),
            is_transient: true,
            may_have_worked: false,
        }
    }

    pub fn mistake(message: impl Display) -> Self {
        Self {
            is_transient: false,
            ..Self::transient(message)
        }
    }

    pub fn of_call(sqlstate: String, message: String) -> Self {
        Self {
            is_transient: is_transient(&sqlstate),
            sqlstate: Some(sqlstate),
            ..Self::transient(message)
        }
    }

    /// A failure to connect. In libpq's verbose form, a server's part is `FATAL:  28000: …`.
    pub fn of_connecting(message: String) -> Self {
        let unquoted = String::from_iter(message.split('"').step_by(2));
        let mut codes = (unquoted.split(":  ").skip(1))
            .filter_map(|it| Some(it.split_once(": ")?.0))
            .filter(|it| it.len() == 5 && it.starts_with(|first: char| first.is_ascii_digit()));
        // That form also names a place in the server's source.
        let lines = message.lines().filter(|it| !it.starts_with("LOCATION:"));
        Self {
            is_transient: codes.all(is_transient)
                && !MISTAKES.iter().any(|it| unquoted.contains(it)),
            ..Self::transient(Vec::from_iter(lines).join("\n"))
        }
    }

    pub fn is_undefined_function(&self) -> bool {
        self.sqlstate.as_deref() == Some("42883")
    }

    /// Whether the hold is no longer the caller's.
    pub fn is_loss(&self) -> bool {
        self.sqlstate.as_deref() == Some("55000")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_transient {
            Self::new(exit::NOT_ACQUIRED, error.message)
        } else if error.is_undefined_function() {
            let cause = error.message.split(". ").next().unwrap_or_default();
            let cure = "Have the extension's schema on the search_path.";
            Self::new(exit::FAILED, format!("{cause}. {cure}"))
        } else {
            Self::new(exit::FAILED, error.message)
        }
    }
}
