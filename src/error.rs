//! Every error that a caller can get from beehive, and its SQLSTATE.

use std::rc::Rc;

use beehive_rules::describe::Quoted;
use beehive_rules::limits::BadArgument;
use beehive_rules::time::SECOND;
use beehive_rules::{Holder, Pid, Refusal};

use crate::pg::report::Report;
use crate::pg::text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    BadArgument(BadArgument),
    /// The role lacks this level, or with none, is not one that may grant.
    NotGranted {
        role: String,
        level: Option<&'static str>,
    },
    ReadOnly {
        is_standby: bool,
    },
    /// `holders` completes a sentence that begins with the lock.
    Refused {
        name: Rc<str>,
        caller: Holder,
        refusal: Refusal,
        holders: String,
    },
    GuardFailed {
        name: Rc<str>,
        caller: Holder,
        holders: String,
    },
    AnotherRolesNode(Rc<str>),
    Deadlock {
        name: Rc<str>,
        circle: String,
    },
    LockTimeout(Rc<str>),
    BehindTransaction {
        name: Rc<str>,
        pid: Option<Pid>,
    },
    InTransactionBlock,
    Prepare,
}

impl From<BadArgument> for Error {
    fn from(bad: BadArgument) -> Self {
        Self::BadArgument(bad)
    }
}

fn report(sqlstate: &'static str, message: String, hint: &str) -> Report {
    Report {
        sqlstate,
        message,
        detail: None,
        hint: Some(hint.to_owned()).filter(|hint| !hint.is_empty()),
    }
}

fn with_detail(detail: String, report: Report) -> Report {
    let detail = Some(detail);
    Report { detail, ..report }
}

impl Error {
    /// `subject` is the lock that the call names, for errors that do not know it.
    #[cold]
    pub fn report(self, subject: Option<&str>) -> Report {
        let about = subject.map_or(String::new(), |name| format!(" for lock {}", Quoted(name)));
        let state_of = |name: &str, holders: &str| format!("Lock {} {holders}.", Quoted(name));
        match self {
            Self::BadArgument(bad) => report(
                "22023",
                format!("invalid argument{about}: {}", bad.message),
                &bad.hint.unwrap_or_default(),
            ),
            Self::NotGranted { role, level } => not_granted(&role, level, &about),
            Self::ReadOnly { is_standby: true } => report(
                "25006",
                format!("cannot make this beehive call{about} on a standby"),
                "Connect to the primary.",
            ),
            Self::ReadOnly { is_standby: false } => report(
                "25006",
                format!("cannot make this beehive call{about} in a read-only transaction"),
                "Use a transaction that may write.",
            ),
            Self::Refused {
                name,
                refusal: Refusal::Quiet(left),
                ..
            } => quiet(&name, left),
            Self::Refused {
                name,
                caller,
                refusal,
                holders,
            } => with_detail(state_of(&name, &holders), refused(&name, &caller, refusal)),
            Self::GuardFailed {
                name,
                caller,
                holders,
            } => with_detail(
                state_of(&name, &holders),
                report(
                    "55000",
                    format!(
                        "{caller} has lost lock {}, which guards this transaction",
                        Quoted(&name)
                    ),
                    "Nothing was written. Acquire the lock again, and start the work over.",
                ),
            ),
            Self::AnotherRolesNode(node) => report(
                "42501",
                format!("the holds of node {} belong to another role", Quoted(&node)),
                SET_ROLE,
            ),
            Self::Deadlock { name, circle } => with_detail(
                circle,
                report(
                    "40P01",
                    format!("deadlock detected while waiting for lock {}", Quoted(&name)),
                    "Release what you hold and try again. Take locks in one order, \
                     or together with beehive_acquire_all.",
                ),
            ),
            Self::LockTimeout(name) => with_detail(
                format!("The statement was waiting for lock {}.", Quoted(&name)),
                report(
                    "55P03",
                    "canceling statement due to lock timeout".into(),
                    "",
                ),
            ),
            Self::BehindTransaction { name, pid } => behind_transaction(&name, pid),
            Self::InTransactionBlock => report(
                "2D000",
                format!(
                    "cannot CALL beehive_lock{about} inside a transaction block or after a guard"
                ),
                "Turn on autocommit and send the CALL by itself, or use beehive_acquire.",
            ),
            Self::Prepare => report(
                "0A000",
                "cannot PREPARE a transaction that has changed or guarded a beehive lock".into(),
                "Take and release locks in transactions of their own.",
            ),
        }
    }
}

const SET_ROLE: &str = "Use SET ROLE to act as that role, or choose another node id.";

fn refused(name: &str, caller: &Holder, refusal: Refusal) -> Report {
    let name = Quoted(name);
    match refusal {
        Refusal::OtherRole => report(
            "42501",
            format!("the hold of {caller} on lock {name} belongs to another role"),
            SET_ROLE,
        ),
        Refusal::OtherMode => report(
            "55006",
            format!("{caller} holds lock {name} in another mode"),
            "Unlock it first: a hold cannot change between shared and exclusive.",
        ),
        Refusal::TooManyLevels => report(
            "22023",
            format!("{caller} has reentered lock {name} too many times"),
            "Unlock once for each acquisition.",
        ),
        Refusal::NotHeld | Refusal::Quiet(_) => report(
            "55000",
            format!("lock {name} is not held by {caller}"),
            "If you had it, it is lost: stop the work that it protected. \
             Otherwise check the node, the thread and the token.",
        ),
    }
}

fn quiet(name: &str, left: i64) -> Report {
    let seconds = (left + SECOND - 1) / SECOND;
    report(
        "57P03",
        format!(
            "cannot renew or guard {} so soon after a promotion",
            Quoted(name)
        ),
        &format!("Try again in {seconds} s, when beehive.failover_quiet has passed."),
    )
}

fn not_granted(role: &str, level: Option<&str>, about: &str) -> Report {
    let denied = format!("permission denied{about}: role {}", Quoted(role));
    match level {
        Some(level) => report(
            "42501",
            format!("{denied} lacks the beehive level \"{level}\""),
            &format!(
                "The database's owner can run: SELECT beehive_grant({}, '{level}');",
                text::literal(role)
            ),
        ),
        None => report(
            "42501",
            format!("{denied} may not grant or revoke beehive levels"),
            "Only superusers and the database's owner may.",
        ),
    }
}

fn behind_transaction(name: &str, pid: Option<Pid>) -> Report {
    let message = format!(
        "lock {} is being changed by an open transaction",
        Quoted(name)
    );
    match pid {
        Some(pid) => with_detail(
            format!("It is that of process {pid}."),
            report(
                "55P03",
                format!("{message} of process {pid}"),
                &format!("Wait for it, or end it: SELECT pg_terminate_backend({pid});"),
            ),
        ),
        None => report("55P03", message, "Try again."),
    }
}
