//! Which commits must reach the disk before they are acknowledged.
//!
//! Most renewals and heartbeats need not. If a crash loses one, the stamp on disk is older than the
//! one that the holder was told. But after a restart, a hold that expired less than
//! `beehive.restart_grace` ago gets its lease again, so the loss is harmless as long as the stamp on
//! disk is less than that grace older than the lost one. Three bounds add up to less than the grace:
//!
//! - A renewal skips its flush only if the previous stamp is at most half of the grace old. For a
//!   heartbeat it is a quarter.
//! - The transaction commits within an eighth of the grace of its renewal.
//! - Everything that was committed more than an eighth of the grace ago is known to be on disk.

use crate::time::{Clock, Micros};
use crate::{Entry, Flush, Renewal};

/// What kind of renewal turns `old` into `new`.
pub(crate) fn of_renewal(clock: &Clock, old: &Entry, new: &Entry) -> Renewal {
    let restamped = Entry {
        stamp: new.stamp,
        ..old.clone()
    };
    if restamped != *new {
        return Renewal::Rewrite;
    }
    let gets_whole_lease_again = old.lease <= clock.grace / 2 && !old.has_fixed_end();
    plain(gets_whole_lease_again && is_younger(clock, old, old.lease))
}

/// What kind of renewal a heartbeat is that restamps `old`.
pub(crate) fn of_heartbeat(clock: &Clock, old: &Entry) -> Renewal {
    plain(is_younger(clock, old, clock.grace / 4))
}

fn is_younger(clock: &Clock, row: &Entry, age: Micros) -> bool {
    // The next era goes by the wall clock of the stamp on disk, which a step since has made wrong.
    clock.is_this_era(row.stamp)
        && !clock.now.stepped_since(row.stamp.skew())
        && clock.now.steady - row.stamp.steady < age
}

fn plain(is_covered_by_grace: bool) -> Renewal {
    if is_covered_by_grace {
        Renewal::Plain
    } else {
        Renewal::PlainFlushed
    }
}

/// Whether a plain renewal of `old`, now, must be a new tuple of the row and not be written in place.
///
/// A tool that copies the table by logical decoding sees no write in place. Its copy starts the
/// grace of an outage, which makes up for the renewals that the copy lacks as it does for those that
/// a crash loses: if the lease is no longer than the grace, and the copy is under half of it behind.
/// So time is cut into periods of that length, shifted by `phase`, and each has one tuple.
pub fn needs_new_tuple(clock: &Clock, old: &Entry, phase: i64, may_be_decoded: bool) -> bool {
    let period = (clock.grace / 2).max(1);
    let period_of = |steady: Micros| (steady + phase % period).div_euclid(period);
    let outlasts_grace = old.lease > clock.grace || old.has_fixed_end();
    !clock.is_this_era(old.stamp)
        || clock.now.stepped_since(old.stamp.skew())
        || period_of(old.stamp.steady) != period_of(clock.now.steady)
        || (outlasts_grace && may_be_decoded)
}

/// A transaction about to commit. Times are on the steady clock.
pub struct Commit {
    /// The greatest [`crate::Outcome::flush`] among the transaction's plans.
    pub flush: Flush,
    /// When the transaction wrote its first plan that [`crate::Outcome::relies_on_grace`].
    pub renewed: Option<Micros>,
    /// Everything committed before this is on disk.
    pub flushed: Micros,
    /// The transaction is guarded by a hold.
    pub is_guarded: bool,
    pub has_synchronous_standby: bool,
}

/// How the transaction is to commit.
pub fn at_commit(clock: &Clock, commit: &Commit) -> Flush {
    // A primary that is cut off from its standby must not go on renewing, or confirming a hold.
    let confirms_hold = commit.renewed.is_some() || commit.is_guarded;
    let is_beyond_grace =
        |renewed: Micros| clock.now.steady - renewed.min(commit.flushed) >= clock.grace / 8;
    if (confirms_hold && commit.has_synchronous_standby)
        || commit.renewed.is_some_and(is_beyond_grace)
    {
        Flush::Required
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
                era: 1,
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
        let hold = |lease, age, era| Entry {
            lease,
            stamp: Stamp {
                era,
                steady: HOUR - age,
                wall: HOUR - age,
            },
            ..Entry::default()
        };
        let same = |old: Entry| of_renewal(&clock, &old, &old);
        assert_eq!(same(hold(MINUTE, SECOND, 1)), Renewal::Plain);
        assert_eq!(same(hold(MINUTE, MINUTE, 1)), Renewal::PlainFlushed);
        assert_eq!(same(hold(MINUTE, SECOND, 0)), Renewal::PlainFlushed);
        assert_eq!(same(hold(6 * MINUTE, SECOND, 1)), Renewal::PlainFlushed);
        let longer = of_renewal(&clock, &hold(SECOND, 0, 1), &hold(MINUTE, 0, 1));
        assert_eq!(longer, Renewal::Rewrite);
        let mut before_step = hold(MINUTE, SECOND, 1);
        before_step.stamp.wall -= HOUR;
        assert_eq!(same(before_step), Renewal::PlainFlushed);
    }

    #[test]
    fn a_commit_skips_its_flush_only_if_nothing_else_depends_on_it() {
        let with = |change: fn(&mut Commit)| {
            let mut commit = Commit {
                flush: Flush::Optional,
                renewed: Some(HOUR),
                flushed: HOUR - SECOND,
                is_guarded: false,
                has_synchronous_standby: false,
            };
            change(&mut commit);
            at_commit(&clock(), &commit)
        };
        assert_eq!(with(|_| ()), Flush::Optional);
        assert_eq!(with(|c| c.is_guarded = true), Flush::Optional);
        let guarded_beside_standby = |c: &mut Commit| {
            c.renewed = None;
            c.is_guarded = true;
            c.has_synchronous_standby = true;
        };
        assert_eq!(with(guarded_beside_standby), Flush::Required);
        assert_eq!(with(|c| c.has_synchronous_standby = true), Flush::Required);
        assert_eq!(with(|c| c.flushed -= 2 * MINUTE), Flush::Required);
        assert_eq!(with(|c| c.renewed = Some(MINUTE)), Flush::Required);
    }
}
