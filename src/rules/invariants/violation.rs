//! The ways in which a plan can break an invariant.

use std::fmt::{self, Display};

use crate::{Token, Xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The plan writes to a row that this other transaction is changing.
    WritesUnsettledRow { xid: Xid },
    /// The plan grants a hold, and leaves a conflicting one standing, expired or not.
    GrantsBesideConflict { granted: Token, conflicting: Token },
    /// The plan ends a hold while a transaction that the hold guards is committing.
    EndsGuardedHold { token: Token },
    /// The plan grants a shared hold that takes the weights past the stored limit.
    PassesLimit { granted: Token, limit: i32 },
    /// The plan leaves one holder with a lock, and another with the path of this number below it.
    SplitsTree { path: i64 },
    /// The plan leaves the stake on the path of this number without one of its intents.
    LeavesPathUnmarked { path: i64 },
}

impl Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::WritesUnsettledRow { xid } => {
                write!(out, "a write to a row that transaction {xid} is changing")
            }
            Self::GrantsBesideConflict {
                granted,
                conflicting,
            } => write!(
                out,
                "a grant of token {granted} beside the conflicting hold with token {conflicting}"
            ),
            Self::PassesLimit { granted, limit } => {
                write!(out, "a grant of token {granted} past the limit of {limit}")
            }
            Self::SplitsTree { path } => {
                write!(out, "a second holder above or below path number {path}")
            }
            Self::LeavesPathUnmarked { path } => {
                write!(out, "a hold of path number {path} that lacks an intent")
            }
            Self::EndsGuardedHold { token } => {
                write!(
                    out,
                    "the end of the hold with token {token} during its guarded commit"
                )
            }
        }
    }
}
