//! The *ceiling*: one replicated number that no recent grant's lease exceeds, and so the pause.
//!
//! A standby trusts its copy of the ceiling only if it has a commit from the last moments before
//! its promotion, and otherwise pauses for the default lease at least. So before a grant above the
//! ceiling may commit, the primary stores a higher one and waits until no standby can trust the
//! old: each has either confirmed the new one, or has been without it for the whole patience.

use super::Policy;
use crate::time::{Micros, NEVER, SECOND};

/// The ceiling as it is replicated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stored {
    /// In whole seconds.
    pub lease: Micros,
    /// The timeline of the primary that wrote it. That primary's successor is not bound by it.
    pub timeline: u32,
    /// How many standbys the primary waits for. With none it raises the ceiling at will.
    pub standbys: u32,
    /// No standby can trust a lower ceiling.
    pub is_confirmed: bool,
}

const TIMELINE_BITS: u32 = 20;
const STANDBY_BITS: u32 = 7;

impl Stored {
    /// The fields as one number, which is never negative. Zero stands for the default.
    pub fn to_number(self) -> i64 {
        let timeline = i64::from(self.timeline) % (1 << TIMELINE_BITS);
        let standbys = i64::from(self.standbys).min((1 << STANDBY_BITS) - 1);
        let upper = ((self.lease / SECOND) << TIMELINE_BITS | timeline) << STANDBY_BITS | standbys;
        upper << 1 | i64::from(self.is_confirmed)
    }

    pub fn from_number(number: i64) -> Self {
        let upper = number >> (1 + STANDBY_BITS);
        Self {
            lease: (upper >> TIMELINE_BITS).saturating_mul(SECOND),
            timeline: (upper % (1 << TIMELINE_BITS)) as u32,
            standbys: ((number >> 1) % (1 << STANDBY_BITS)) as u32,
            is_confirmed: number % 2 == 1,
        }
    }

    /// The pause of a standby that has this ceiling, and is promoted now.
    pub fn pause(self, policy: &Policy, contact: Option<Contact>) -> Micros {
        let is_trusted = contact.is_some_and(|contact| {
            self.standbys > 0
                && self.timeline == contact.timeline
                && (0..policy.trust()).contains(&contact.silence)
        });
        let least = if is_trusted {
            policy.floor()
        } else {
            policy.blind_pause()
        };
        self.lease.clamp(least, policy.longest_pause())
    }
}

/// The last that a standby has heard from its primary.
#[derive(Clone, Copy, Debug)]
pub struct Contact {
    pub timeline: u32,
    /// The age of the standby's last commit.
    pub silence: Micros,
}

/// The standbys that are connected to the primary at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standbys {
    pub connected: u32,
    /// How many of them have the latest [`Step::Raise`].
    pub confirmed: u32,
}

/// What to do after a [`Ceiling::review`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// Write [`Ceiling::stored`].
    Store,
    /// Write it, and flush it so that it is sent. Standbys confirm from here on.
    Raise,
}

/// What a primary keeps in memory about the ceiling. Times are on the steady clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ceiling {
    pub stored: Stored,
    stored_at: Micros,
    timeline: u32,
    /// Every standby's pause is this long, whichever of the stored ceilings it has.
    covered: Micros,
    /// The longest leases granted in the present period and in the one before.
    used: [Micros; 2],
    /// What was left of this primary's own pause when it opened. It counts for the first period.
    own_pause: Micros,
    period_began: Micros,
    /// When the raise was stored that has yet to be confirmed.
    raised_at: Option<Micros>,
    /// How many standbys may trust a stored ceiling.
    expected: u32,
    /// Since when fewer than that have been connected.
    missing_since: Option<Micros>,
    reviewed_at: Micros,
}

impl Ceiling {
    /// For a primary that has just opened. `pause` is what is left of its own, which the leases of
    /// its predecessor may last for.
    pub fn open(stored: Stored, timeline: u32, pause: Micros, now: Micros) -> Self {
        // A promoted server was one of the standbys. The others may still trust the old ceiling.
        let expected = (stored.standbys).saturating_sub((stored.timeline != timeline).into());
        Self {
            stored,
            timeline,
            covered: if stored.is_confirmed { stored.lease } else { 0 },
            used: [0, if expected > 0 { stored.lease } else { 0 }],
            own_pause: pause.max(0),
            period_began: now,
            expected,
            reviewed_at: now,
            ..Self::default()
        }
    }

    /// Brings the ceiling up to date for a commit that grants `lease`, which may go ahead once it is
    /// [`Self::covered`]. Until then it asks again.
    pub fn review(&mut self, policy: &Policy, now: Micros, lease: Micros, seen: Standbys) -> Step {
        self.note_use(policy, now, lease);
        self.count_standbys(policy, now, seen.connected);
        let wanted = self
            .longest_used()
            .clamp(policy.floor(), policy.longest_pause());
        let wanted = (wanted + SECOND - 1) / SECOND * SECOND;
        self.covered = self.covered.clamp(policy.floor(), wanted);

        let is_raise = self.expected > 0
            && wanted > self.covered
            && (self.raised_at.is_none() || wanted > self.stored.lease);
        let has_arrived = seen.confirmed >= self.expected;
        if is_raise {
            self.raised_at = Some(now);
        } else if (self.raised_at).is_some_and(|at| has_arrived || now - at >= policy.patience) {
            self.raised_at = None;
            self.covered = wanted;
        }
        let stored = Stored {
            lease: wanted,
            timeline: self.timeline,
            standbys: self.expected,
            is_confirmed: self.covered == wanted,
        };
        // The commit that follows tells the standbys the time, which renewals alone do not.
        let is_due = stored != self.stored || now - self.stored_at >= policy.trust() / 10;
        if !is_raise && (!is_due || stored.standbys + self.stored.standbys == 0) {
            return Step::Nothing;
        }
        self.stored = stored;
        self.stored_at = now;
        if is_raise { Step::Raise } else { Step::Store }
    }

    /// [`Self::review`] for a primary whose pause is set by hand, and that waits for no standby.
    pub fn review_unused(&mut self, policy: &Policy, now: Micros, lease: Micros) -> Step {
        self.expected = 0;
        self.review(policy, now, lease, Standbys::default())
    }

    /// The longest lease that may be granted now.
    pub fn covered(&self) -> Micros {
        if self.expected == 0 {
            NEVER
        } else {
            self.covered
        }
    }

    /// The longest lease whose grant a review would change nothing for.
    pub fn in_use(&self) -> Micros {
        self.covered().min(self.used[0])
    }

    pub fn longest_used(&self) -> Micros {
        self.used[0].max(self.used[1]).max(self.own_pause)
    }

    /// The primary's own pause has been ended early, so its successor has none of it to make up.
    pub fn end_pause(&mut self) {
        self.own_pause = 0;
    }

    /// What a standby that has all that is stored has heard, at the least.
    pub fn contact(&self, now: Micros) -> Contact {
        Contact {
            timeline: self.timeline,
            silence: now - self.stored_at,
        }
    }

    /// A lease counts for one to two periods. By then its grant has long been committed, so a
    /// standby that has the lower ceiling has the hold too.
    fn note_use(&mut self, policy: &Policy, now: Micros, lease: Micros) {
        let periods = (now - self.period_began) / policy.longest_pause();
        if periods > 0 {
            self.used = [0, if periods == 1 { self.used[0] } else { 0 }];
            self.own_pause = 0;
            self.period_began = now;
        }
        self.used[0] = self.used[0].max(lease);
    }

    fn count_standbys(&mut self, policy: &Policy, now: Micros, connected: u32) {
        if self.expected == 0 {
            self.covered = policy.blind_pause();
        }
        // A standby may have come back and gone again while nobody looked.
        let has_been_watched = now - self.reviewed_at < policy.patience;
        let since = self
            .missing_since
            .filter(|_| has_been_watched)
            .unwrap_or(now);
        if connected >= self.expected || now - since >= policy.patience {
            self.expected = connected;
            self.missing_since = None;
        } else {
            self.missing_since = Some(since);
        }
        self.reviewed_at = now;
    }
}

/// How many numbers a [`Ceiling`] takes in shared memory.
pub const WORDS: usize = 12;

impl From<Ceiling> for [i64; WORDS] {
    fn from(ceiling: Ceiling) -> Self {
        [
            ceiling.stored.to_number(),
            ceiling.stored_at,
            ceiling.timeline.into(),
            ceiling.covered,
            ceiling.used[0],
            ceiling.used[1],
            ceiling.period_began,
            ceiling.raised_at.unwrap_or(NEVER),
            ceiling.expected.into(),
            ceiling.missing_since.unwrap_or(NEVER),
            ceiling.reviewed_at,
            ceiling.own_pause,
        ]
    }
}

impl From<[i64; WORDS]> for Ceiling {
    fn from(words: [i64; WORDS]) -> Self {
        let moment = |word| (word != NEVER).then_some(word);
        Self {
            stored: Stored::from_number(words[0]),
            stored_at: words[1],
            timeline: words[2] as u32,
            covered: words[3],
            used: [words[4], words[5]],
            period_began: words[6],
            raised_at: moment(words[7]),
            expected: words[8] as u32,
            missing_since: moment(words[9]),
            reviewed_at: words[10],
            own_pause: words[11],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failover::{PATIENCE, SHORTEST_PAUSE};
    use crate::time::{DAY, MINUTE};

    const POLICY: Policy = Policy {
        shortest_pause: SHORTEST_PAUSE,
        patience: PATIENCE,
        default_lease: 5 * MINUTE,
        grace: 10 * MINUTE,
    };

    /// Reviews the ceiling once a second from `began`, and answers how long the grant had to wait.
    fn wait(ceiling: &mut Ceiling, began: Micros, lease: Micros, seen: (u32, u32)) -> Micros {
        let (connected, confirmed) = seen;
        let mut waits = (0..).map(|second| second * SECOND);
        let is_covered = |waited: &Micros| {
            ceiling.review(
                &POLICY,
                began + waited,
                lease,
                Standbys {
                    connected,
                    confirmed,
                },
            );
            assert_eq!(Ceiling::from(<[i64; WORDS]>::from(*ceiling)), *ceiling);
            lease <= ceiling.covered()
        };
        waits.find(is_covered).unwrap()
    }

    fn with_a_standby() -> Ceiling {
        let mut ceiling = Ceiling::open(Stored::default(), 1, 0, DAY);
        assert_eq!(wait(&mut ceiling, DAY, SECOND, (1, 0)), 0);
        ceiling
    }

    fn pause(ceiling: &Ceiling, timeline: u32, silence: Micros) -> Micros {
        (ceiling.stored).pause(&POLICY, Some(Contact { timeline, silence }))
    }

    #[test]
    fn the_pause_is_short_only_for_a_standby_in_touch_with_the_primary_that_set_it() {
        let ceiling = with_a_standby();
        assert_eq!(pause(&ceiling, 1, 49 * SECOND), 30 * SECOND);
        assert_eq!(pause(&ceiling, 1, 50 * SECOND), 5 * MINUTE);
        assert_eq!(pause(&ceiling, 1, -SECOND), 5 * MINUTE);
        assert_eq!(pause(&ceiling, 2, SECOND), 5 * MINUTE);
        assert_eq!(ceiling.stored.pause(&POLICY, None), 5 * MINUTE);
    }

    #[test]
    fn a_raise_waits_for_the_standby_or_else_for_the_patience() {
        let raise = |seen| wait(&mut with_a_standby(), DAY, MINUTE, seen);
        assert_eq!(raise((1, 1)), SECOND);
        assert_eq!(raise((1, 0)), PATIENCE);
        assert_eq!(raise((0, 0)), PATIENCE);
        assert_eq!(raise((2, 1)), PATIENCE);
    }

    #[test]
    fn a_lease_in_use_never_waits_even_after_a_restart() {
        let mut ceiling = with_a_standby();
        wait(&mut ceiling, DAY, MINUTE, (1, 1));
        assert_eq!(wait(&mut ceiling, DAY + MINUTE, MINUTE, (1, 0)), 0);
        let mut restarted = Ceiling::open(ceiling.stored, 1, 0, 2 * DAY);
        assert_eq!(wait(&mut restarted, 2 * DAY, MINUTE, (0, 0)), 0);
    }

    #[test]
    fn a_primary_passes_its_own_pause_on_until_that_is_ended() {
        let mut ceiling = Ceiling::open(Stored::default(), 2, 5 * MINUTE, DAY);
        wait(&mut ceiling, DAY, SECOND, (1, 1));
        assert_eq!(pause(&ceiling, 2, 0), 5 * MINUTE);
        ceiling.end_pause();
        wait(&mut ceiling, DAY + SECOND, SECOND, (1, 1));
        assert_eq!(pause(&ceiling, 2, 0), 30 * SECOND);
    }

    #[test]
    fn a_server_with_no_standby_stores_nothing() {
        let mut ceiling = Ceiling::open(Stored::default(), 1, 0, DAY);
        let step = ceiling.review(&POLICY, DAY, 9 * MINUTE, Standbys::default());
        assert_eq!((step, ceiling.covered()), (Step::Nothing, NEVER));
    }

    #[test]
    fn the_ceiling_sinks_once_its_lease_is_out_of_use() {
        let mut ceiling = with_a_standby();
        wait(&mut ceiling, DAY, 8 * MINUTE, (1, 1));
        wait(&mut ceiling, DAY + 11 * MINUTE, SECOND, (1, 1));
        assert_eq!(pause(&ceiling, 1, 0), 8 * MINUTE);
        wait(&mut ceiling, DAY + 22 * MINUTE, SECOND, (1, 1));
        assert_eq!(pause(&ceiling, 1, 0), 30 * SECOND);
    }
}
