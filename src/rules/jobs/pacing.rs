//! Which of a job's runs may begin, which are missed, and when a failed one is tried again.

use super::runs::Runs;
use super::{Announcement, Attempt, History, Record, RecordChange, RecordState, Section};
use crate::limits::LONGEST_DURATION;
use crate::time::{Clock, DAY, Micros, NEVER, SECOND};

/// More missed runs in a row than this are summed up in one record.
const MOST_MISSED_RECORDS: usize = 100;

/// For so long a retry is left to the hosts that did not make the attempt before it.
const HEAD_START: Micros = 2 * SECOND;

/// No run is earlier, so that each has a year of four digits in its name.
const YEAR_ONE: Micros = -730_119 * DAY;

/// The arguments of `beehive_job_claim` that say what to do about delays and failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pacing {
    pub max_attempts: i32,
    pub backoff: Micros,
    pub catch_up: Micros,
    pub backfill: bool,
    pub overlap: bool,
}

impl Pacing {
    /// The run that is to begin next, among those after `reached` that are due `at` this moment.
    pub(super) fn next_run(
        &self,
        runs: &Runs,
        clock: &Clock,
        reached: Option<Micros>,
        at: Micros,
        waiting: Option<Announcement>,
    ) -> Option<Micros> {
        let too_late = (at - self.lateness_allowed(clock)).max(YEAR_ONE) - 1;
        let after = reached.map_or(too_late, |reached| reached.max(too_late));
        if let Runs::Announced(_) = runs {
            // Only one run can wait, and its caller's `at` does not tell for how long it has.
            let is_over = |run, waiting: Announcement| {
                let is_late = clock.now.wall - waiting.since > self.lateness_allowed(clock);
                run < waiting.run || (run == waiting.run && is_late)
            };
            (runs.last_between(after, at))
                .filter(|run| !waiting.is_some_and(|it| is_over(*run, it)))
        } else if self.backfill {
            runs.first_after(after).filter(|run| *run <= at)
        } else {
            runs.last_between(after, at)
        }
    }

    fn lateness_allowed(&self, clock: &Clock) -> Micros {
        // No call arrives at the very microsecond, so a run is on time throughout its second.
        let catch_up = self.catch_up.max(SECOND - 1);
        // No run could begin during the quiet time after a promotion, so that time does not count
        // towards `catch_up`.
        let quiet = clock.quiet.max(clock.ended_quiet);
        let is_catching_up = |promoted| clock.now.steady <= promoted + quiet + catch_up;
        if clock.promoted.is_some_and(is_catching_up) {
            catch_up + quiet
        } else {
            catch_up
        }
    }

    /// The numbers of the attempt that would follow an open record's. A trigger sets its own limit.
    pub(super) fn next_attempt(&self, over: &Record) -> Option<Attempt> {
        let mut next = over.next_attempt()?;
        if over.section != Section::Triggered {
            next.limit = self.max_attempts;
        }
        Some(next)
    }

    /// When the next attempt at an open record's run may begin. None if there is to be none.
    pub(super) fn retry_at(&self, over: &Record, clock: &Clock) -> Option<Micros> {
        let now = clock.now.wall;
        if over.state == RecordState::Triggered {
            return Some(now);
        }
        let (last, next) = (over.attempt.as_ref()?, self.next_attempt(over)?);
        let pause = match over.state {
            RecordState::Failed => self.pause_after(last),
            RecordState::Abandoned | RecordState::Interrupted => 0,
            _ => return None,
        };
        // With no pause, a clock that has been set back delays nothing.
        let since = over.ended_at?;
        let pause_end = if pause > 0 {
            since.saturating_add(pause)
        } else {
            since.min(now)
        };
        let is_in_time = now <= pause_end.saturating_add(self.lateness_allowed(clock));
        (next.counted() <= next.limit && is_in_time).then_some(pause_end)
    }

    /// The pause if this attempt fails.
    fn pause_after(&self, attempt: &Attempt) -> Micros {
        let factor = 2_i64.saturating_pow(attempt.earlier_failures.unsigned_abs());
        self.backoff.saturating_mul(factor).min(LONGEST_DURATION)
    }

    /// How often to ask while another host makes this attempt, so as to be there for a retry.
    pub(super) fn watch_interval(&self, attempt: &Attempt) -> Micros {
        let has_retry = attempt.counted() < attempt.limit;
        let pause = if has_retry {
            self.pause_after(attempt)
        } else {
            NEVER
        };
        pause.min(self.catch_up / 2).max(SECOND)
    }

    /// How much later than the others the host that has failed may retry. It is never too late.
    pub(super) fn head_start(&self) -> Micros {
        HEAD_START.min(self.catch_up / 2)
    }
}

/// Records the runs that are later than `after` and not later than `until`, each like `blank` but
/// for its moment. Answers with the last.
pub(super) fn pass_over(
    history: &impl History,
    runs: &Runs,
    after: Micros,
    until: Micros,
    blank: &Record,
) -> Option<Micros> {
    let records = passed_over(runs, after, until, blank);
    let last = records.last().map(|record| record.at);
    (records.into_iter()).for_each(|record| history.write(RecordChange::Insert(record)));
    last
}

fn passed_over(runs: &Runs, after: Micros, until: Micros, blank: &Record) -> Vec<Record> {
    let record = |at, missed_since| Record {
        at,
        missed_since,
        oldest_open: blank.oldest_open.min(at),
        ..blank.clone()
    };
    let first = runs.all_after(after).take_while(|run| *run <= until);
    let first = Vec::from_iter(first.take(MOST_MISSED_RECORDS + 1));
    if first.len() <= MOST_MISSED_RECORDS {
        return first.into_iter().map(|run| record(run, None)).collect();
    }
    let last = runs.last_between(after, until);
    Vec::from_iter(last.map(|last| record(last, Some(first[0]))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stamp;
    use crate::jobs::{Cron, Timetable};
    use crate::time::{HOUR, MINUTE};

    const POLICY: Pacing = Pacing {
        max_attempts: i32::MAX,
        backoff: 10 * SECOND,
        catch_up: 10 * MINUTE,
        backfill: false,
        overlap: false,
    };

    fn hourly() -> Runs<'static> {
        Runs::ByTimetable(Timetable {
            cron: Cron::parse("@hourly").unwrap(),
            utc_offset: &|_| 0,
        })
    }

    #[test]
    fn the_quiet_time_after_a_promotion_does_not_count_as_lateness() {
        let run_at = |minute, promoted| {
            let steady = minute * MINUTE;
            let wall = minute * MINUTE;
            let clock = Clock {
                now: Stamp {
                    era: 1,
                    steady,
                    wall,
                },
                promoted,
                quiet: 30 * MINUTE,
                ..Clock::default()
            };
            POLICY.next_run(&hourly(), &clock, Some(0), wall, None)
        };
        assert_eq!(run_at(70, None), Some(HOUR));
        assert_eq!(run_at(71, None), None);
        assert_eq!(run_at(99, Some(59 * MINUTE)), Some(HOUR));
        assert_eq!(run_at(131, Some(59 * MINUTE)), None);
    }

    #[test]
    fn the_pause_doubles_with_each_failure_and_cannot_overflow() {
        let retry_at = |state, earlier_failures| {
            let ended = Record {
                state,
                attempt: Some(Attempt {
                    earlier_failures,
                    ..Attempt::default()
                }),
                ended_at: Some(0),
                ..Record::default()
            };
            POLICY.retry_at(&ended, &Clock::default())
        };
        assert_eq!(retry_at(RecordState::Failed, 0), Some(10 * SECOND));
        assert_eq!(retry_at(RecordState::Failed, 2), Some(40 * SECOND));
        assert_eq!(
            retry_at(RecordState::Failed, i32::MAX),
            Some(LONGEST_DURATION)
        );
        assert_eq!(retry_at(RecordState::Abandoned, 2), Some(0));
    }

    #[test]
    fn more_than_a_hundred_missed_runs_are_one_record() {
        let missed_in = |hours| passed_over(&hourly(), 0, hours * HOUR, &Record::default());
        assert_eq!(missed_in(100).len(), 100);
        let [gap] = missed_in(101).try_into().unwrap();
        assert_eq!((gap.missed_since, gap.at), (Some(HOUR), 101 * HOUR));
    }
}
