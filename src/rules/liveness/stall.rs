//! How long a backend has been waiting for its client inside a transaction.
//!
//! The server's own record of that is on the wall clock, which may be stepped, and is missing when
//! `track_activities` is off. An eviction must never come early, so this gives a lower bound.

use crate::time::{MILLISECOND, Micros, Stamp};

/// Two readings of the clock that are closer than this were taken for the same event.
const SAME_MOMENT: Micros = 10 * MILLISECOND;

/// What another backend can see of one that is waiting for its client now.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// The wall clock when the backend became idle in its transaction, if the server shows that.
    pub idle_since: Option<Micros>,
    /// The start of the backend's latest statement, if the server shows that.
    pub statement: Option<Micros>,
    /// A number that changes whenever the process does anything.
    pub progress: i64,
}

/// What the backend recorded at the end of the statement in which it last changed a lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastWrite {
    /// The start of that statement, to compare with [`Activity::statement`].
    pub statement: Micros,
    /// The steady clock at the end of that statement.
    pub steady: Micros,
    /// [`Stamp::skew`] at that moment.
    pub skew: Micros,
}

/// The [`Activity::progress`] that contenders saw last.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgressSeen {
    pub progress: i64,
    /// The steady clock when a contender first saw that value.
    pub since: Micros,
}

/// For how long, at least, the backend has waited. `seen` is kept from one call to the next.
pub fn stalled_for(
    now: Stamp,
    activity: Activity,
    last_write: LastWrite,
    seen: &mut Option<ProgressSeen>,
) -> Micros {
    seen.take_if(|seen| seen.progress != activity.progress);
    let seen = seen.get_or_insert(ProgressSeen {
        progress: activity.progress,
        since: now.steady,
    });
    let since_last_write = now.steady - last_write.steady;
    let recorded = match activity.idle_since {
        Some(since) if !now.stepped_since(last_write.skew) => now.wall - since,
        // The wall clock was stepped, but the backend has been idle ever since its last write.
        // A fast-path function call, which is no statement, would have moved `idle_since`.
        Some(since) if (since - last_write.skew - last_write.steady).abs() < SAME_MOMENT => {
            since_last_write
        }
        None if activity.statement == Some(last_write.statement) => since_last_write,
        _ => 0,
    };
    recorded.max(now.steady - seen.since)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, SECOND};

    fn at(steady: Micros, skew: Micros) -> Stamp {
        let wall = steady + skew;
        Stamp {
            era: 1,
            steady,
            wall,
        }
    }

    #[test]
    fn a_step_of_the_wall_clock_is_no_stall() {
        let idle = Activity {
            idle_since: Some(10 * SECOND),
            statement: Some(9 * SECOND),
            progress: 1,
        };
        let stall = |now| stalled_for(now, idle, LastWrite::default(), &mut None);
        assert_eq!(stall(at(12 * SECOND, 0)), 2 * SECOND);
        assert_eq!(stall(at(12 * SECOND, HOUR)), 0);
    }

    #[test]
    fn a_fast_path_call_ends_a_stall_though_it_is_no_statement() {
        let last_write = LastWrite {
            statement: SECOND,
            steady: SECOND,
            skew: 0,
        };
        let stall = |idle_since, now| {
            let activity = Activity {
                idle_since: Some(idle_since),
                statement: Some(SECOND),
                progress: 1,
            };
            stalled_for(now, activity, last_write, &mut None)
        };
        assert_eq!(stall(8 * SECOND, at(9 * SECOND, 0)), SECOND);
        assert_eq!(stall(8 * SECOND, at(9 * SECOND, HOUR)), 0);
        assert_eq!(stall(SECOND, at(9 * SECOND, HOUR)), 8 * SECOND);
    }

    #[test]
    fn progress_starts_the_count_again() {
        let mut seen = None;
        let mut stall = |second, progress| {
            let activity = Activity {
                idle_since: None,
                statement: None,
                progress,
            };
            let now = at(second * SECOND, 0);
            stalled_for(now, activity, LastWrite::default(), &mut seen)
        };
        assert_eq!([stall(1, 7), stall(4, 7), stall(5, 8)], [0, 3 * SECOND, 0]);
    }
}
