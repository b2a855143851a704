//! The lease clock: steady within one era of the server, and the wall clock between eras.

/// A duration, or a moment counted from 2000-01-01 UTC.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;
pub const YEAR: Micros = 365 * DAY + 6 * HOUR;
/// The expiry of what does not expire.
pub const NEVER: Micros = Micros::MAX;
/// From the Unix epoch to PostgreSQL's.
pub const UNIX_TO_2000: Micros = 10_957 * DAY;

/// The two clocks drifting apart by less than this is noise between two readings, not a step.
const STEP: Micros = 100 * MILLISECOND;

/// A moment, in terms that a later era of the server can still use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The *era*: from a start, crash recovery or promotion to the next.
    pub era: i64,
    /// The wall clock when the era opened, plus the monotonic time since.
    pub steady: Micros,
    pub wall: Micros,
}

impl Stamp {
    /// The moment that is `duration` later, on both clocks.
    pub fn after(self, duration: Micros) -> Self {
        Self {
            steady: self.steady.saturating_add(duration),
            wall: self.wall.saturating_add(duration),
            ..self
        }
    }

    /// How far the wall clock has been stepped in this era.
    pub fn skew(self) -> Micros {
        self.wall - self.steady
    }

    /// Whether the wall clock was stepped since a moment that had this `skew`.
    pub fn stepped_since(self, skew: Micros) -> bool {
        (self.skew() - skew).abs() >= STEP
    }
}

/// The moment of a decision, and what is known of the latest outage. Times are on the steady clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clock {
    pub now: Stamp,
    /// When the server started. It opened for writes between this and `opened`.
    pub started: Micros,
    /// When this database's lock table last opened: at the first call of the era, or at the first
    /// after something that kept holders from renewing, such as `VACUUM FULL` or an update.
    pub opened: Micros,
    /// When the server was last promoted, if it ever was.
    pub promoted: Option<Micros>,
    /// `beehive.restart_grace`
    pub grace: Micros,
    /// The length of the pause after that promotion. See [`crate::failover`].
    pub quiet: Micros,
    /// How long that pause had lasted, if it was ended early in this era. `quiet` is then zero.
    pub ended_quiet: Micros,
    /// A standby has no era of its own, and cannot see the primary's connections.
    pub is_standby: bool,
}

impl Clock {
    pub fn is_this_era(&self, stamp: Stamp) -> bool {
        !self.is_standby && stamp.era == self.now.era
    }

    /// Where `stamp` lies on this era's steady clock.
    pub fn steady(&self, stamp: Stamp) -> Micros {
        if self.is_this_era(stamp) {
            stamp.steady
        } else {
            stamp.wall
        }
    }

    /// What the wall clock will show at `steady`. Going by the stamp that `steady` was counted
    /// from gives the same answer each time, unless the wall clock has been stepped since.
    pub fn wall(&self, steady: Micros, from: Stamp) -> Micros {
        let skew = from.wall - self.steady(from);
        steady.saturating_add(if self.now.stepped_since(skew) {
            self.now.skew()
        } else {
            skew
        })
    }

    /// The end of the pause after a promotion, while that lasts.
    pub fn quiet_until(&self) -> Option<Micros> {
        let end = self.promoted? + self.quiet;
        (self.quiet > 0 && self.now.steady < end).then_some(end)
    }

    /// When holders could first renew after the latest outage.
    pub fn reopened(&self) -> Micros {
        let quiet_end = self.promoted.map(|promoted| promoted + self.quiet);
        quiet_end.map_or(self.opened, |end| end.max(self.opened))
    }

    /// Whether the latest outage ended after `stamp`. A standby knows of no outage.
    pub(crate) fn has_outage_since(&self, stamp: Stamp) -> bool {
        !self.is_standby && (!self.is_this_era(stamp) || stamp.steady < self.opened)
    }

    /// When a lease that began at `stamp` ends, with what an outage or a promotion since adds.
    pub fn expiry(&self, stamp: Stamp, lease: Micros) -> Micros {
        let plain = self.steady(stamp) + lease;
        if !self.has_outage_since(stamp) {
            return plain;
        }
        self.with_grace(plain, lease)
            .max(self.with_lost_renewals(plain, lease))
    }

    /// A standby may have missed renewals, so a lease starts again at its promotion. The first one
    /// missed was made within the lease, and the others while a streaming standby may lag.
    fn with_lost_renewals(&self, plain: Micros, lease: Micros) -> Micros {
        let promoted = self.promoted.filter(|_| self.quiet > 0);
        promoted.map_or(plain, |promoted| promoted.min(plain + self.grace) + lease)
    }

    fn with_grace(&self, plain: Micros, lease: Micros) -> Micros {
        // A lease that ran out less than the grace before the outage ended gets this much more.
        let respite = lease.min(self.grace);
        // The outage may have ended long before the first call. Had it ended before this moment,
        // though, the respite would have been over by that call.
        let quiet = self.promoted.map_or(0, |_| self.quiet);
        let earliest_opening = self.started.max(self.opened - respite - quiet);
        if plain > earliest_opening - self.grace {
            plain.max(self.reopened() + respite)
        } else {
            plain
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENED: Micros = 1_000 * HOUR;

    fn restarted() -> Clock {
        Clock {
            now: at(2, OPENED),
            started: OPENED,
            opened: OPENED,
            grace: 10 * MINUTE,
            ..Clock::default()
        }
    }

    fn at(era: i64, time: Micros) -> Stamp {
        Stamp {
            era,
            steady: time,
            wall: time,
        }
    }

    #[test]
    fn a_step_of_the_wall_clock_moves_only_what_is_shown() {
        let mut clock = restarted();
        let stamp = clock.now;
        clock.now.wall += HOUR;
        assert_eq!(clock.expiry(stamp, MINUTE), OPENED + MINUTE);
        assert_eq!(clock.wall(OPENED + MINUTE, stamp), OPENED + HOUR + MINUTE);
    }

    #[test]
    fn grace_is_the_shorter_of_the_lease_and_the_setting() {
        let clock = restarted();
        let short = clock.expiry(at(1, OPENED - 5 * MINUTE), MINUTE);
        assert_eq!(short, OPENED + MINUTE);
        let long = clock.expiry(at(1, OPENED - HOUR), HOUR);
        assert_eq!(long, OPENED + 10 * MINUTE);
        let still_live = clock.expiry(at(1, OPENED - MINUTE), HOUR);
        assert_eq!(still_live, OPENED + 59 * MINUTE);
    }

    #[test]
    fn a_hold_that_expired_long_before_gets_no_grace() {
        let expiry = restarted().expiry(at(1, OPENED - 12 * MINUTE), MINUTE);
        assert_eq!(expiry, OPENED - 11 * MINUTE);
    }

    #[test]
    fn an_outage_of_the_table_within_a_run_gives_the_same_grace() {
        let clock = Clock {
            started: OPENED - DAY,
            ..restarted()
        };
        let expiry = |renewed| clock.expiry(at(2, renewed), MINUTE);
        assert_eq!(expiry(OPENED - 5 * MINUTE), OPENED + MINUTE);
        assert_eq!(expiry(OPENED - HOUR), OPENED - 59 * MINUTE);
        assert_eq!(expiry(OPENED + SECOND), OPENED + SECOND + MINUTE);
    }

    #[test]
    fn grace_starts_after_the_quiet_time() {
        let clock = Clock {
            promoted: Some(OPENED),
            quiet: 20 * MINUTE,
            ..restarted()
        };
        assert_eq!(clock.quiet_until(), Some(OPENED + 20 * MINUTE));
        assert_eq!(clock.expiry(at(1, OPENED), MINUTE), OPENED + 21 * MINUTE);
    }
}
