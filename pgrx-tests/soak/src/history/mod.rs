//! What each client was told and when, and what was done to the servers meanwhile.

mod event;
mod fault;
mod lock;
mod op;
mod schedule;

use std::time::Duration;

pub use event::{Event, Hold, Mode, Node, Reply, Terms};
pub use fault::{Effect, Fault, FaultKind};
pub use lock::{Lock, Pool};
pub use op::Op;
pub use schedule::{Attempt, RunRecord, RunState, Schedule};

/// A moment, as the time since the run began on the one monotonic clock that all clients read.
pub type Time = Duration;

/// The record of one run.
#[derive(Debug, Default)]
pub struct History {
    /// The calls. Those of one client are in the order in which it made them.
    pub events: Vec<Event>,
    /// The faults, in order.
    pub faults: Vec<Fault>,
    /// The table that guarded writes and permanent jobs append to, as the run left it.
    pub ledger: Vec<Row>,
    pub schedule: Schedule,
    /// Lines of the servers' logs that tell of a crash which was not injected.
    pub crashes: Vec<String>,
}

/// A row of the ledger.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The [`Event::row`] of the call that wrote it.
    pub id: u32,
    /// The token that its writer guarded with.
    pub token: i64,
    /// One more than the highest position that its writer saw for the lock.
    pub position: i64,
}

impl History {
    /// What the faults did that bears on a promise, in order.
    pub fn effects(&self) -> impl Iterator<Item = Effect> {
        self.faults.iter().flat_map(|fault| &fault.effects).copied()
    }

    /// If `server` was replaced by a lagging standby, the time from which its commits may be lost.
    pub fn lost_since(&self, server: u16) -> Option<Time> {
        self.effects().find_map(|effect| match effect {
            Effect::LostCommits { server: old, since } if old == server => Some(since),
            _ => None,
        })
    }

    /// Whether a lagging standby may never have heard of this call.
    pub fn may_have_lost(&self, event: &Event) -> bool {
        self.lost_since(event.server)
            .is_some_and(|since| event.told >= since)
    }
}
