//! The rules of beehive, as pure functions that know nothing of PostgreSQL.
//!
//! A rule reads one [`Lock`] and returns a [`Decision`]: an answer with the changes to write, what
//! is in the way, or a refusal. `docs/design.md` gives the invariants that they keep.
#![forbid(unsafe_code)]

pub mod acquire;
pub mod admission;
pub mod cleanup;
pub mod deadlock;
pub mod describe;
pub mod durability;
pub mod expiry;
pub mod force;
pub mod guard;
pub mod heartbeat;
pub mod job;
pub mod limits;
pub mod listing;
pub mod loss;
pub mod period;
pub mod release;
pub mod renew;
pub mod request;
pub mod stall;
pub mod time;

mod claims;
mod counter;
mod decision;
mod entry;
mod lock;
mod obstacle;
#[cfg(test)]
mod simulation;

pub use counter::Counter;
pub use decision::{Change, Decision, Event, Notes, Plan, Refusal, Stop};
pub use entry::{Entry, Flight, Holder, Job, Lane, Mode, Role, RowId, Token, TokenCheck, Xid};
pub use lock::{Lock, Pid, Waiter};
pub use obstacle::{Obstacle, Seat, Writer};
pub use time::{Clock, Micros, Stamp};
