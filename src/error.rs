//! The errors of beehive's calls, each with its SQLSTATE. Errors about the installation itself,
//! such as a table that is not as the library expects, are raised where `pg` finds them.

use std::rc::Rc;

use beehive_rules::invariants::{HistoryViolation, Violation};
use beehive_rules::limits::BadArgument;
use beehive_rules::time::SECOND;
use beehive_rules::{Holder, Micros, Pid, Quoted, Refusal, Xid};

use crate::pg::report::Report;
use crate::pg::setting::{Setting, Source};
use crate::pg::text;
use crate::{board, identity};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub enum Error {
    BadArgument(BadArgument),
    /// The role lacks this level. With no level, it may not grant levels.
    NotGranted {
        role: String,
        level: Option<&'static str>,
    },
    OnStandby,
    ReadOnlyTransaction,
    InParallelQuery,
    InCommitHook,
    TriggerAfterRenewal,
    /// The server refused the value that this connection was to have for a setting.
    DroppedSetting(&'static Setting, Source),
    /// `holders` completes a sentence that begins with the lock's name.
    Refused {
        name: Rc<str>,
        caller: Holder,
        refusal: Refusal,
        holders: String,
    },
    Recalled {
        name: Rc<str>,
        caller: Holder,
        reason: Rc<str>,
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
    /// A command such as `VACUUM FULL` waits for this call, which waits for the command in turn.
    MaintenanceDeadlock,
    /// `lock_timeout` has passed while the call waited for this lock, or with none, for a table.
    LockTimeout(Option<Rc<str>>),
    /// `lock_timeout` has passed while the call waited for the standbys to learn of its lease.
    StandbyTimeout,
    BehindTransaction {
        name: Rc<str>,
        pid: Option<Pid>,
    },
    /// A procedure was called where it may not commit.
    InTransactionBlock {
        procedure: &'static str,
        /// What does the same inside a transaction.
        function: &'static str,
    },
    Prepare,
    /// The wait for a standby was cancelled.
    Unconfirmed,
    /// A rule has made a plan that would break an invariant.
    Violation {
        name: Rc<str>,
        violation: Violation,
    },
    /// A rule has made a change to a job's history that would break an invariant.
    HistoryViolation {
        job: Rc<str>,
        violation: HistoryViolation,
    },
}

impl From<BadArgument> for Error {
    fn from(bad: BadArgument) -> Self {
        Self::BadArgument(bad)
    }
}

const SET_ROLE: &str = "Use SET ROLE to act as that role, or choose another node id.";

impl Error {
    /// For a call that has given up waiting for the open transaction that changes this lock.
    pub fn behind(name: &Rc<str>, writer: Option<Xid>) -> Self {
        Self::BehindTransaction {
            name: name.clone(),
            pid: writer.and_then(|xid| board::get().pid_running(xid)),
        }
    }

    /// Raises the error from a place that cannot return it.
    pub fn raise(self) -> ! {
        self.report(None).raise()
    }

    /// `subject` is the lock that the call names, for errors that do not know it.
    #[cold]
    pub fn report(self, subject: Option<&str>) -> Report {
        let about = subject.map_or(String::new(), |name| format!(" for lock {}", Quoted(name)));
        let state_of = |name: &str, holders: &str| format!("Lock {} {holders}.", Quoted(name));
        let cannot_call = |sqlstate, place: &str| {
            Report::new(
                sqlstate,
                format!("cannot make this beehive call{about} {place}"),
            )
        };
        match self {
            Self::BadArgument(BadArgument { message, hint }) => Report {
                hint,
                ..Report::new("22023", format!("invalid argument{about}: {message}"))
            },
            Self::NotGranted { role, level } => not_granted(&role, level, &about),
            Self::OnStandby => cannot_call("25006", "on a standby").hint("Connect to the primary."),
            Self::ReadOnlyTransaction => cannot_call("25006", "in a read-only transaction")
                .hint("Use a transaction that may write."),
            Self::InParallelQuery => cannot_call("25000", "in a parallel query")
                .hint("Declare the function that makes the call PARALLEL UNSAFE."),
            Self::InCommitHook => cannot_call("25000", "while the transaction is committing")
                .hint("Make it before the commit, and not from another extension's commit hook."),
            Self::DroppedSetting(setting, source) => dropped_setting(setting, source),
            Self::Refused { name, refusal: Refusal::Quiet(left), .. } => quiet(&name, left),
            Self::Refused { name, refusal: Refusal::UnconfirmedHolds(left), .. } => unconfirmed_holds(&name, left),
            Self::Refused { name, caller, refusal, holders } => {
                refused(&name, &caller, refusal).detail(state_of(&name, &holders))
            }
            Self::Recalled { name, caller, reason, holders } => {
                let (lock, reason) = (Quoted(&name), Quoted(&reason));
                Report::new("55000", format!("lock {lock} has been recalled from {caller}: {reason}"))
                    .detail(state_of(&name, &holders))
                    .hint("Stop the work that it protects, and then release it.")
            }
            Self::GuardFailed { name, caller, holders } => {
                let lock = Quoted(&name);
                Report::new("55000", format!("{caller} has lost lock {lock}, which guards this transaction"))
                    .detail(state_of(&name, &holders))
                    .hint("Nothing was written. Acquire the lock again, and start the work over.")
            }
            Self::AnotherRolesNode(node) => {
                let node = Quoted(&node);
                Report::new("42501", format!("the holds of node {node} belong to another role"))
                    .hint(SET_ROLE)
            }
            Self::Deadlock { name, circle } => {
                let name = Quoted(&name);
                Report::new("40P01", format!("deadlock detected while waiting for lock {name}"))
                    .detail(circle)
                    .hint(
                        "Release what you hold and try again. Take locks in one order, \
                         or together with beehive_acquire_all.",
                    )
            }
            Self::MaintenanceDeadlock => {
                Report::new("40P01", format!("deadlock detected{about} with a command on beehive's tables"))
                    .detail("The command waits for this transaction, and this call cannot end before the command has run.")
                    .hint("Roll back, and try again.")
            }
            Self::LockTimeout(name) => {
                let what = name.map_or("one of beehive's tables".into(), |name| format!("lock {}", Quoted(&name)));
                Report::new("55P03", "canceling statement due to lock timeout")
                    .detail(format!("The statement was waiting for {what}."))
            }
            Self::StandbyTimeout => Report::new("55P03", "canceling statement due to lock timeout")
                .detail("The call was waiting for a standby to learn that a longer lease is in use.")
                .hint("Try again. A standby that does not answer is waited for for a minute."),
            Self::BehindTransaction { name, pid } => behind_transaction(&name, pid),
            Self::InTransactionBlock { procedure, function } => {
                let place = "inside a transaction block, or after a guard or a pipeline's write";
                Report::new("2D000", format!("cannot CALL {procedure}{about} {place}"))
                    .hint(format!("Turn on autocommit and send the CALL by itself, or use {function}."))
            }
            Self::TriggerAfterRenewal => Report::new(
                "0A000",
                "cannot renew a beehive lock and then add a trigger to the lock table in one transaction",
            )
            .hint("Add the trigger in a transaction of its own."),
            Self::Prepare => Report::new(
                "0A000",
                "cannot PREPARE a transaction that has changed or guarded a beehive lock",
            )
            .hint("Take and release locks in transactions of their own."),
            Self::Unconfirmed => Report::new(
                "08007",
                "the standby has not confirmed this beehive transaction",
            )
            .detail("The wait for it was canceled. The transaction has committed here, but a promoted standby may lack it.")
            .hint("Do not act on its results. Connect to the current primary, and repeat the call."),
            Self::Violation { name, violation } => {
                stopped(&violation).detail(format!("Lock {} is unchanged.", Quoted(&name)))
            }
            Self::HistoryViolation { job, violation } => {
                stopped(&violation).detail(format!("The history of job {} is unchanged.", Quoted(&job)))
            }
        }
    }
}

fn stopped(violation: &dyn std::fmt::Display) -> Report {
    Report::new(
        "XX000",
        format!("beehive stopped itself from making {violation}"),
    )
    .hint("This is a bug in beehive, unless its tables were edited by hand.")
}

fn refused(name: &str, caller: &Holder, refusal: Refusal) -> Report {
    let name = Quoted(name);
    match refusal {
        Refusal::OtherRole => Report::new(
            "42501",
            format!("the hold of {caller} on lock {name} belongs to another role"),
        )
        .hint(SET_ROLE),
        Refusal::OtherMode => Report::new(
            "55006",
            format!("{caller} holds lock {name} in another mode"),
        )
        .hint("Change its mode with beehive_convert, or unlock it first."),
        Refusal::NotAPath => Report::new(
            "55006",
            format!("{caller} holds {name} as a plain lock, and not as a path"),
        )
        .hint("Unlock it first."),
        Refusal::LighterHold(weight) => Report::new(
            "55006",
            format!("{caller} holds lock {name} with a weight of only {weight}"),
        )
        .hint("Unlock it first, or take the further permits under another thread."),
        Refusal::NotConvertible => Report::new(
            "55006",
            format!("{caller} holds lock {name} as a job or a path, which cannot be shared"),
        ),
        Refusal::TooManyReentries => Report::new(
            "22023",
            format!("{caller} has reentered lock {name} too many times"),
        )
        .hint("Unlock once for each acquisition."),
        Refusal::NotHeld | Refusal::Recalled | Refusal::Quiet(_) | Refusal::UnconfirmedHolds(_) => {
            let otherwise = if identity::is_connection_id(&caller.node) {
                "The node is this connection's own id, so behind a pool or a pooler, pass a node."
            } else {
                "Otherwise check the node, the thread and the token."
            };
            Report::new("55000", format!("lock {name} is not held by {caller}")).hint(format!(
                "If you had it, it is lost: stop the work that it protected. {otherwise}"
            ))
        }
    }
}

fn quiet(name: &str, left: Micros) -> Report {
    let name = Quoted(name);
    let seconds = (left + SECOND - 1) / SECOND;
    Report::new(
        "57P03",
        format!("cannot renew or guard {name} so soon after a promotion"),
    )
    .hint(format!(
        "Try again in {seconds} s, when beehive.failover_quiet has passed. Until then, \
         beehive_renew works on a hold that was live at the promotion."
    ))
}

fn unconfirmed_holds(node: &str, left: Micros) -> Report {
    let seconds = (left + SECOND - 1) / SECOND;
    let node = Quoted(node);
    Report::new(
        "57P03",
        format!("node {node} has not confirmed its holds since the promotion"),
    )
    .detail("A heartbeat could not report a hold that the promoted server never heard of.")
    .hint(format!(
        "Confirm each hold with beehive_renew, and release the others. A node that has none \
             can beat again once it has a lock, or in {seconds} s."
    ))
}

fn not_granted(role: &str, level: Option<&str>, about: &str) -> Report {
    let denied = format!("permission denied{about}: role {}", Quoted(role));
    match level {
        Some(level) => Report::new(
            "42501",
            format!("{denied} lacks the beehive level \"{level}\""),
        )
        .hint(format!(
            "The database's owner can run: SELECT beehive_grant({}, '{level}');",
            text::literal(role)
        )),
        None => Report::new(
            "42501",
            format!("{denied} may not grant or revoke beehive levels"),
        )
        .hint("Only superusers and the database's owner may."),
    }
}

fn behind_transaction(name: &str, pid: Option<Pid>) -> Report {
    let message = format!(
        "lock {} is being changed by an open transaction",
        Quoted(name)
    );
    match pid {
        Some(pid) => Report::new("55P03", format!("{message} of process {pid}"))
            .detail(format!("It is that of process {pid}."))
            .hint(format!(
                "Wait for it, or end it: SELECT pg_terminate_backend({pid});"
            )),
        None => Report::new("55P03", message).hint("Try again."),
    }
}

fn dropped_setting(setting: &Setting, source: Source) -> Report {
    let name = setting.name.to_string_lossy();
    let (place, cure) = match source {
        Source::Server => (
            "the server's configuration",
            "Correct the value in postgresql.conf or with ALTER SYSTEM, and reload.".to_owned(),
        ),
        Source::DatabaseOrRole => (
            "ALTER DATABASE or ALTER ROLE",
            format!("In a new connection, run ALTER DATABASE or ALTER ROLE with RESET {name}."),
        ),
        Source::Connection => (
            "this connection's options",
            "Take it out of PGOPTIONS or the connection string, and reconnect.".to_owned(),
        ),
    };
    Report::new("F0000", format!("the value that {place} gave {name} was refused"))
        .detail("The value is invalid, or may not be set there. The setting has fallen to its default, which may be less safe than what was configured.")
        .hint(cure)
}
