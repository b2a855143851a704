//! The rules of beehive, as pure functions that know nothing of PostgreSQL.
//!
//! A rule reads one [`Lock`], whose rows are [`Entry`] values, and returns a [`Decision`]: a
//! [`Plan`] with the answer and the changes to write, or the reason why there is none yet. A
//! *claim* is a hold or a request. `docs/design.md` gives the invariants that the rules keep, and
//! [`invariants`] checks each plan against them.
#![forbid(unsafe_code)]

pub mod acquire;
pub mod admission;
pub mod balance;
pub mod capacity;
pub mod cleanup;
pub mod convert;
pub mod deadlock;
pub mod describe;
pub mod durability;
pub mod expiry;
pub mod failover;
pub mod filter;
pub mod follow;
pub mod force;
pub mod guard;
pub mod heartbeat;
pub mod intent;
pub mod invariants;
pub mod job;
pub mod limits;
pub mod listing;
pub mod liveness;
pub mod loss;
pub mod path;
pub mod period;
pub mod release;
pub mod renew;
pub mod request;
pub mod reset;
pub mod schedule;
pub mod stall;
pub mod stored;
pub mod time;

mod blocking;
mod change;
mod claims;
mod counter;
mod decision;
mod entry;
mod grant;
mod holder;
mod lane;
mod lock;
mod marker;
mod mode;
mod obstacle;
mod outcome;
mod queue;
mod range;
#[cfg(test)]
mod simulation;
mod version;

pub use blocking::BlockingTransaction;
pub use change::{Annotations, Change, Event};
pub use counter::Counter;
pub use decision::{BATCH_ROWS, Decision, Plan, Refusal, Stop};
pub use entry::{Entry, Job, JobState, Kind, Token, TokenCheck};
pub use holder::{ConnectionId, Holder, Role};
pub use lane::Lane;
pub use lock::{Lock, Pid, Ticket, Waiter};
pub use mode::Mode;
pub use obstacle::{Obstacle, WaitFor};
pub use outcome::{Outcome, Renewal};
pub use range::NameRange;
pub use time::{Clock, Micros, Stamp};
pub use version::{RowId, Uncommitted, Write, Xid};
