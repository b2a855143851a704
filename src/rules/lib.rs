//! The rules of beehive, as pure functions that know nothing of PostgreSQL.
//!
//! A rule reads one [`Lock`], whose rows are [`Entry`] values, and returns a [`Decision`]: a
//! [`Plan`] with the answer and the changes to write, or the reason why there is none yet. A
//! *stake* is a hold or a request. `docs/design.md` gives the invariants that the rules keep.
//!
//! Each directory uses only those above it:
//!
//! | directory | subject |
//! | --- | --- |
//! | `basics` | Time, the limits of arguments, and names in messages. |
//! | `model` | Rows, plans, and what a rule may ask about a lock. |
//! | [`liveness`] | When a stake ends, and what a crash or a frozen client does to that. |
//! | [`failover`] | What a promoted standby has to wait out. |
//! | [`queue`] | Who is ahead of a caller, and whether it may be granted a hold. |
//! | [`leases`] | Taking, renewing and ending a hold. |
//! | [`paths`] | Locks that exclude the names above and below them. |
//! | [`jobs`] | Holds that run work once, or by a schedule. |
//! | [`inspection`] | Listing, describing and following locks, and finding deadlocks. |
//! | [`groups`] | Dividing locks among nodes. |
//! | [`invariants`] | A second look at each plan, before it is written. |
#![forbid(unsafe_code)]

mod basics;
pub mod failover;
pub mod groups;
pub mod inspection;
pub mod invariants;
pub mod jobs;
pub mod leases;
pub mod liveness;
mod model;
pub mod paths;
pub mod queue;

pub use basics::quoted::Quoted;
pub use basics::range::NameRange;
pub use basics::time::{Clock, Micros, Stamp};
pub use basics::{limits, time};
pub use model::change::{Annotations, Change, Event};
pub use model::counter::{Counter, Total};
pub use model::decision::{BATCH_ROWS, Decision, Plan, Refusal, Stop, Takeover};
pub use model::encoding;
pub use model::entry::{Entry, Job, JobKind, JobState, Kind, Path, Recall, Token, TokenCheck};
pub use model::holder::{ConnectionId, Holder, Role};
pub use model::lane::Lane;
pub use model::lock::{Below, Lock};
pub use model::mode::Mode;
pub use model::obstacle::{BlockingTransaction, Obstacle, WaitFor};
pub use model::outcome::{Flush, Outcome, Renewal};
pub use model::ticket::{Applicant, Pid, Ticket, Waiter};
pub use model::tuple::{RowId, Uncommitted, Write, Xid};
