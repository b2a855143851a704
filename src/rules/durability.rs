//! Which commits must reach the disk before they are acknowledged.
//!
//! A renewal that a crash loses does no harm if the grace after the restart covers it. That needs
//! the stamp on disk to be less than the grace older than the lost one. The stamp before a skipped
//! one is at most half of the grace older, a quarter for a heartbeat; the transaction and the last
//! flush add at most an eighth each.

use crate::Entry;
use crate::time::{Clock, Micros};

/// In rising order: a transaction needs the greatest of what its calls need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// Nothing was written, or only what may be lost.
    #[default]
    Optional,
    /// As `synchronous_commit` says.
    AsConfigured,
    /// Whatever `synchronous_commit` says.
    Required,
}

pub(crate) fn of_renewal(clock: &Clock, old: &Entry, new: &Entry) -> Flush {
    let only_restamped = old.lease == new.lease
        && old.levels == new.levels
        && old.keeper == new.keeper
        && old.permits == new.permits;
    let covered = old.lease <= clock.grace / 2 && !old.has_fixed_end();
    skipped_if(only_restamped && covered && is_younger(clock, old, old.lease))
}

pub(crate) fn of_heartbeat(clock: &Clock, old: &Entry) -> Flush {
    skipped_if(is_younger(clock, old, clock.grace / 4))
}

fn is_younger(clock: &Clock, entry: &Entry, age: Micros) -> bool {
    // The next run goes by the wall clock of the stamp that is on disk.
    clock.is_this_run(entry.stamp)
        && !clock.now.stepped_since(entry.stamp.skew())
        && clock.now.steady - entry.stamp.steady < age
}

fn skipped_if(is_safe: bool) -> Flush {
    if is_safe {
        Flush::Optional
    } else {
        Flush::Required
    }
}

/// A transaction about to commit. Times are steady.
pub struct Commit {
    pub flush: Flush,
    /// When it first made a renewal whose flush is optional.
    pub renewed: Option<Micros>,
    /// Everything committed before this is on disk.
    pub flushed: Micros,
    pub has_other_writes: bool,
    pub has_synchronous_standby: bool,
}

/// How the transaction is to commit.
pub fn at_commit(clock: &Clock, commit: &Commit) -> Flush {
    let is_covered = commit.renewed.is_none_or(|renewed| {
        // A primary that is cut off from its standby must not go on renewing.
        !commit.has_synchronous_standby
            && clock.now.steady - renewed.min(commit.flushed) < clock.grace / 8
    });
    if !is_covered {
        Flush::Required
    } else if commit.has_other_writes || commit.renewed.is_none() {
        commit.flush.max(Flush::AsConfigured)
    } else {
        commit.flush
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, MINUTE, SECOND, Stamp};

    fn clock() -> Clock {
        Clock {
            now: Stamp {
                run: 1,
                steady: HOUR,
                wall: HOUR,
            },
            grace: 10 * MINUTE,
            ..Clock::default()
        }
    }

    #[test]
    fn only_a_plain_renewal_of_a_short_live_lease_may_be_lost() {
        let clock = clock();
        let hold = |lease, age, run| Entry {
            lease,
            stamp: Stamp {
                run,
                steady: HOUR - age,
                wall: HOUR - age,
            },
            ..Entry::default()
        };
        let same = |old: Entry| of_renewal(&clock, &old, &old);
        assert_eq!(same(hold(MINUTE, SECOND, 1)), Flush::Optional);
        assert_eq!(same(hold(MINUTE, MINUTE, 1)), Flush::Required);
        assert_eq!(same(hold(MINUTE, SECOND, 0)), Flush::Required);
        assert_eq!(same(hold(6 * MINUTE, SECOND, 1)), Flush::Required);
        let longer = of_renewal(&clock, &hold(SECOND, 0, 1), &hold(MINUTE, 0, 1));
        assert_eq!(longer, Flush::Required);
        let mut before_step = hold(MINUTE, SECOND, 1);
        before_step.stamp.wall -= HOUR;
        assert_eq!(same(before_step), Flush::Required);
    }

    #[test]
    fn a_commit_skips_its_flush_only_if_nothing_else_depends_on_it() {
        let with = |change: fn(&mut Commit)| {
            let mut commit = Commit {
                flush: Flush::Optional,
                renewed: Some(HOUR),
                flushed: HOUR - SECOND,
                has_other_writes: false,
                has_synchronous_standby: false,
            };
            change(&mut commit);
            at_commit(&clock(), &commit)
        };
        assert_eq!(with(|_| ()), Flush::Optional);
        assert_eq!(with(|c| c.has_other_writes = true), Flush::AsConfigured);
        assert_eq!(with(|c| c.has_synchronous_standby = true), Flush::Required);
        assert_eq!(with(|c| c.flushed -= 2 * MINUTE), Flush::Required);
        assert_eq!(with(|c| c.renewed = Some(MINUTE)), Flush::Required);
    }
}
