//! What each client was told and when, and what was done to the servers meanwhile.

mod event;
mod fault;
mod lock;
mod op;
mod schedule;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use event::{CANCELLED, Event, Hold, Mode, Node, Reply, Terms};
pub use fault::{Effect, Fault, FaultKind, Pause, Scope};
pub use lock::{Lock, Pool};
pub use op::Op;
pub use schedule::{Attempt, HostError, RunRecord, RunState, Schedule};

use crate::limits::AFTERMATH;

/// A moment, as the time since the run began on the one monotonic clock that all clients read.
pub type Time = Duration;

/// The record of one run.
#[derive(Debug, Default)]
pub struct History {
    /// The calls. Those of one client are in the order in which they were answered.
    pub events: Vec<Event>,
    /// The names of the clients that are the command or a library, by [`Event::client`].
    pub applications: BTreeMap<u8, String>,
    /// The faults, in order.
    pub faults: Vec<Fault>,
    /// The table that guarded writes and permanent jobs append to, as the run left it.
    pub ledger: Vec<Row>,
    pub schedule: Schedule,
    /// Lines of the servers' logs that tell of a crash which was not injected.
    pub crashes: Vec<String>,
    /// Whether Patroni ran the servers. Then an old primary comes back as a standby, and commits
    /// wait for a standby at all times unless the run `is_asynchronous`.
    pub has_patroni: bool,
    /// Whether the primary had asynchronous standbys throughout.
    pub is_asynchronous: bool,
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

    /// Whether a fault of a wanted kind, or its aftermath, falls in this time.
    pub fn had_fault(&self, during: &Range<Time>, is_wanted: fn(FaultKind) -> bool) -> bool {
        let mut faults = self.faults.iter().filter(|fault| is_wanted(fault.kind));
        faults.any(|fault| fault.start <= during.end && during.start <= fault.end + AFTERMATH)
    }

    /// Whether a commit's wait for the synchronous standby may have been cut short in this time.
    /// Until the standby has that commit, `beehive_token` reports no hold as the caller's.
    pub fn may_be_unconfirmed(&self, during: &Range<Time>) -> bool {
        self.has_patroni
            && !self.is_asynchronous
            && self.had_fault(during, |kind| kind.cancels() || kind.disconnects())
    }

    /// The pauses that followed promotions, in order.
    pub fn pauses(&self) -> impl Iterator<Item = Pause> {
        self.effects().filter_map(|effect| match effect {
            Effect::Pause(pause) => Some(pause),
            _ => None,
        })
    }

    /// Whether this call may have reached its server during a pause.
    pub fn may_be_paused(&self, event: &Event) -> bool {
        self.pauses().any(|pause| {
            pause.server == event.server && pause.from <= event.told && event.sent < pause.over
        })
    }

    /// Whether a lagging standby may never have heard of this call.
    pub fn may_have_lost(&self, event: &Event) -> bool {
        let latest = if event.op.is_order() {
            u16::MAX
        } else {
            event.server
        };
        self.effects().any(|effect| {
            matches!(effect, Effect::LostCommits { server, since }
                if (event.server..=latest).contains(&server) && event.told >= since)
        })
    }
}
