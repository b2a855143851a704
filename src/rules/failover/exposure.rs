//! What a transaction promises its client that a standby which lacks it would not honour.

use super::Policy;
use crate::liveness::expiry::{Lease, own_expiry};
use crate::time::{Clock, Micros, NEVER, Stamp};
use crate::{Change, Entry, Lock};

/// What the streaming standbys must have before a commit is acknowledged, in rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Delivery {
    #[default]
    Nothing,
    /// The commits that others wait for. The caller may be repeating one whose reply it never got.
    Earlier,
    ThisCommit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Exposure {
    /// The longest lease granted that a pause can outlast. The ceiling has to cover it.
    pub lease: Micros,
    /// The longest lease granted of all, other than for the record of a finished job.
    pub longest: Micros,
    pub delivery: Delivery,
}

impl Exposure {
    pub fn add_changes(&mut self, policy: &Policy, lock: &impl Lock, changes: &[Change]) {
        for change in changes {
            if let Some(new) = change.written().filter(|new| new.is_hold()) {
                let is_same = |old: &&Entry| old.is_hold() && old.token == new.token;
                self.add_hold(policy, lock, change.removed().filter(is_same), new);
            }
        }
    }

    /// A heartbeat renews expired holds too, which is as much as granting them. Since finding those
    /// takes a walk over the node's `stakes`, that is done only after a long silence. A shorter one
    /// is made up for by [`Clock::expiry`].
    pub fn add_heartbeat<I: Iterator<Item = Entry>>(
        &mut self,
        policy: &Policy,
        clock: &Clock,
        previous: Option<Stamp>,
        stakes: impl FnOnce() -> I,
    ) {
        let age = |stamp| clock.now.steady - clock.steady(stamp);
        let silence = previous.map_or(NEVER, age);
        if silence > policy.grace / 2 {
            let holds = stakes().filter(|stake| stake.is_hold() && stake.keeper.is_none());
            for hold in holds.filter(|hold| age(hold.stamp).min(silence) >= hold.lease) {
                self.add_grant(policy, hold.lease);
            }
        }
    }

    fn add_hold(&mut self, policy: &Policy, lock: &impl Lock, old: Option<&Entry>, new: &Entry) {
        let clock = lock.clock();
        let lease = if new.has_fixed_end() {
            own_expiry(clock, new) - clock.now.steady
        } else {
            new.lease
        };
        match old {
            Some(old) if is_renewed_on_time(lock, old, new) => {
                if lease > policy.longest_pause() {
                    self.delivery = self.delivery.max(Delivery::Earlier);
                }
            }
            _ => {
                self.add_grant(policy, lease);
                self.longest = self.longest.max(if new.is_finished() { 0 } else { lease });
            }
        }
        // A standby that has the longer lease would let the holder carry on after a takeover.
        if old.is_some_and(|old| is_shortened(clock, old, new)) {
            self.delivery = Delivery::ThisCommit;
        }
    }

    fn add_grant(&mut self, policy: &Policy, lease: Micros) {
        if lease <= policy.longest_pause() {
            self.lease = self.lease.max(lease);
        } else {
            self.delivery = Delivery::ThisCommit;
        }
    }
}

/// Whether a standby that has `old` honours `new`, by taking the hold as renewed at the promotion.
fn is_renewed_on_time(lock: &impl Lock, old: &Entry, new: &Entry) -> bool {
    let clock = lock.clock();
    let is_within_lease = |renewed| clock.now.steady < clock.steady(renewed) + old.lease;
    !new.has_fixed_end()
        && new.lease == old.lease
        && (old.keeper.is_some()
            || is_within_lease(old.stamp)
            || is_within_lease(Lease::with_heartbeats(lock, old).renewed))
}

/// A job's end does not count, since its holder has no more work to carry on with.
fn is_shortened(clock: &Clock, old: &Entry, new: &Entry) -> bool {
    let end = |hold: &Entry| clock.steady(hold.stamp) + hold.lease;
    !new.is_given_up() && end(new) < end(old)
}
