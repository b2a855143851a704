//! An asynchronous standby with no setting, and the part of the engine that keeps its ceiling.
//!
//! The standby receives nothing until a step or a waiting commit has it catch up, so that it lags as
//! far as the rules let it. After a promotion another takes its place, with all that it had.

use std::rc::Rc;

use beehive_rules::failover::ceiling::{Ceiling, Contact, Standbys, Step, Stored};
use beehive_rules::failover::{Delivery, Policy};
use beehive_rules::time::{Micros, SECOND};

use super::table::{Table, Tuple};
use super::world::{GRACE, Standby, World};

pub const POLICY: Policy = Policy {
    shortest_pause: 3 * SECOND,
    patience: 6 * SECOND,
    default_lease: 8 * SECOND,
    grace: GRACE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Streaming,
    /// The primary sees the standby, which receives nothing.
    Stalled,
    Cut,
}

#[derive(Clone, Hash)]
pub struct Replica {
    link: Link,
    /// What the standby has, and when the primary had just that.
    rows: Rc<[Tuple]>,
    stored: Stored,
    as_of: Micros,
    /// The time of the first commit that the standby lacks.
    lacks_since: Option<Micros>,
    has_raise: bool,
    /// The primary's timeline and ceiling, and the last ceiling that it has flushed.
    timeline: u32,
    ceiling: Ceiling,
    on_disk: Stored,
}

impl Replica {
    /// A standby that is streaming, and that a call has seen.
    pub fn new(now: Micros) -> Self {
        let mut ceiling = Ceiling::open(Stored::default(), 1, 0, now);
        let seen = Standbys {
            connected: 1,
            confirmed: 0,
        };
        ceiling.review(&POLICY, now, 0, seen);
        Self {
            link: Link::Streaming,
            rows: Rc::default(),
            stored: ceiling.stored,
            as_of: now,
            lacks_since: None,
            has_raise: false,
            timeline: 1,
            ceiling,
            on_disk: ceiling.stored,
        }
    }
}

impl World {
    /// A standby that connects is seen by some call before it can go again.
    pub fn connect(&mut self, link: Link) {
        let is_back = self.replica.link == Link::Cut && link != Link::Cut;
        self.replica.link = link;
        if is_back {
            self.raise_ceiling(0);
        }
        self.catch_up();
    }

    /// Answers whether the standby has everything now.
    fn catch_up(&mut self) -> bool {
        if self.replica.link == Link::Streaming {
            self.table.flush(false);
            let replica = &mut self.replica;
            replica.rows = self.table.committed_rows();
            replica.stored = replica.ceiling.stored;
            replica.on_disk = replica.ceiling.stored;
            replica.as_of = self.clock.now.steady;
            replica.lacks_since = None;
            replica.has_raise = true;
        }
        self.replica.link == Link::Streaming
    }

    /// Waits, before a commit, until the ceiling covers this lease.
    pub fn raise_ceiling(&mut self, lease: Micros) {
        while self.setup.standby == Standby::Asynchronous {
            let replica = &mut self.replica;
            let is_connected = replica.link != Link::Cut;
            let mut seen = Standbys {
                connected: is_connected.into(),
                confirmed: (is_connected && replica.has_raise).into(),
            };
            (self.bug.alter_standbys)(&mut seen);
            let step = (replica.ceiling).review(&POLICY, self.clock.now.steady, lease, seen);
            if step == Step::Raise {
                replica.on_disk = replica.ceiling.stored;
                replica.has_raise = false;
                self.table.flush(false);
                self.happened.push("ceiling raised");
            } else if lease <= replica.ceiling.covered() {
                return;
            } else if !self.catch_up() {
                self.pass(SECOND);
                self.happened.push("standby waited out");
            }
        }
    }

    /// Waits, after a commit, for a streaming standby to have it.
    pub fn deliver(&mut self, delivery: Delivery) {
        if self.setup.standby == Standby::Asynchronous {
            self.replica
                .lacks_since
                .get_or_insert(self.clock.now.steady);
            if delivery == Delivery::ThisCommit {
                self.catch_up();
            }
        }
    }

    /// The primary has died, and the standby is promoted after `down`.
    pub fn switch_to_replica(&mut self, down: Micros) {
        let now = self.now();
        let replica = &mut self.replica;
        let mut contact = Contact {
            timeline: replica.timeline,
            silence: now + down - replica.as_of,
        };
        (self.bug.alter_contact)(&mut contact, replica.stored);
        self.clock.quiet = replica.stored.pause(&POLICY, Some(contact));
        if self.clock.quiet < POLICY.default_lease {
            self.happened.push("short pause");
        }
        self.table = Table::of(&replica.rows);

        let lag = replica.lacks_since.map_or(0, |since| now - since);
        if replica.link != Link::Streaming || lag > GRACE / 2 {
            // Nothing is promised for a longer lease then, or for a holder whose lease was shortened.
            let table = &self.table;
            self.beliefs.retain(|belief| {
                let mut rows = table.committed(belief.lock);
                belief.lease <= POLICY.default_lease
                    && !rows.any(|row| row.token == belief.token && row.lease > belief.lease)
            });
        }
        replica.link = Link::Streaming;
        replica.timeline += 1;
        replica.on_disk = replica.stored;
        replica.as_of = now + down;
        replica.lacks_since = None;
    }

    /// The server has started, or has been promoted.
    pub fn reopen_ceiling(&mut self) {
        if self.setup.standby == Standby::Asynchronous {
            let now = self.now();
            let pause = self.clock.quiet_until().map_or(0, |end| end - now);
            let replica = &mut self.replica;
            replica.ceiling = Ceiling::open(replica.on_disk, replica.timeline, pause, now);
        }
    }
}
