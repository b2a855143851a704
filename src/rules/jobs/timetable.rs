//! The moments at which a schedule fires in a time zone.
//!
//! When summer time begins, the zone's clock skips some local times: a *gap*. When it ends, the
//! clock shows some a second time: a *repeat*. A schedule for every hour fires whenever the clock
//! shows a match, and so keeps its real spacing. Any other schedule names fixed times of the day.
//! Those in a gap fire once, at its end. Those in a repeat fire only the first time round, unless the
//! schedule fires several times an hour.

use chrono::{DateTime, Datelike, NaiveDateTime};

use super::Cron;
use super::cron::Pattern;
use crate::time::{Micros, SECOND, UNIX_TO_2000};

/// A moment, or a reading of a zone's clock, in whole seconds from 2000-01-01.
type Seconds = i64;

/// No zone changes its offset twice within this time, or by more than this.
const DAY: Seconds = 86_400;

/// A schedule in a time zone.
pub struct Timetable<'a> {
    pub cron: Cron,
    /// How many seconds the zone is ahead of UTC at a moment.
    pub utc_offset: &'a dyn Fn(Micros) -> i32,
}

impl Timetable<'_> {
    /// The first firing that is later than `moment`. None after the year 9999.
    pub fn first_after(&self, moment: Micros) -> Option<Micros> {
        let start = moment.div_euclid(SECOND) + 1;
        match &self.cron {
            Cron::Pattern(pattern) => self.first_from(pattern, start),
            Cron::Every(interval) => {
                let firing = start + (-start - UNIX_TO_2000 / SECOND).rem_euclid(*interval);
                (calendar(firing)?.year() <= 9999).then_some(firing * SECOND)
            }
        }
    }

    fn first_from(&self, pattern: &Pattern, mut start: Seconds) -> Option<Micros> {
        // Each round looks at up to a day from `start`, as far as the offset stays the same.
        loop {
            let offset = self.offset(start);
            let earliest = calendar(self.earliest_local_time(pattern, start, offset))?;
            let local = pattern.first_from(earliest)?.and_utc().timestamp() - UNIX_TO_2000 / SECOND;
            let firing = (local - offset).max(start);
            start = match self.change_between(start, firing.min(start + DAY)) {
                Some(change) => change,
                None if firing <= start + DAY => return Some(firing * SECOND),
                None => (start + DAY).max(firing - 2 * DAY),
            };
        }
    }

    /// The firings that are later than `moment`, in order.
    pub fn all_after(&self, moment: Micros) -> impl Iterator<Item = Micros> {
        std::iter::successors(self.first_after(moment), |last| self.first_after(*last))
    }

    /// The last firing that is later than `after` and not later than `until`. It bisects, so a
    /// year of firings every second takes 25 steps.
    pub fn last_between(&self, after: Micros, until: Micros) -> Option<Micros> {
        let next = |moment| self.first_after(moment).filter(|next| *next <= until);
        let mut last = next(after)?;
        let mut none_after = until;
        while none_after - last >= SECOND {
            let middle = last + (none_after - last) / 2;
            match next(middle) {
                Some(later) => last = later,
                None => none_after = middle,
            }
        }
        Some(last)
    }

    /// The earliest local time that can fire at `start` or later.
    fn earliest_local_time(&self, pattern: &Pattern, start: Seconds, offset: Seconds) -> Seconds {
        let shown = start + offset;
        if pattern.is_for_every_hour() {
            return shown;
        }
        let Some(change) = self.change_between(start - DAY, start) else {
            return shown;
        };
        let shown_without_change = change + self.offset(change - 1);
        let earliest = if change == start {
            // The times in a gap are still to fire, and those in a repeat have fired.
            shown_without_change
        } else {
            shown.max(shown_without_change)
        };
        match pattern.fires_several_times_an_hour() {
            true => earliest.min(shown),
            false => earliest,
        }
    }

    /// The first second with a new offset, if that is later than `after` and not than `until`.
    fn change_between(&self, mut after: Seconds, mut until: Seconds) -> Option<Seconds> {
        let old = self.offset(after);
        if self.offset(until) == old {
            return None;
        }
        while until - after > 1 {
            let middle = after + (until - after) / 2;
            if self.offset(middle) == old {
                after = middle;
            } else {
                until = middle;
            }
        }
        Some(until)
    }

    fn offset(&self, moment: Seconds) -> Seconds {
        (self.utc_offset)(moment.saturating_mul(SECOND)).into()
    }
}

fn calendar(local: Seconds) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp(local + UNIX_TO_2000 / SECOND, 0)?.naive_utc())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::time::{HOUR, MINUTE, YEAR};

    fn moment(utc: &str) -> Micros {
        let time = NaiveDateTime::parse_from_str(utc, "%F %R").unwrap();
        time.and_utc().timestamp_micros() - UNIX_TO_2000
    }

    /// A zone that is `step` minutes further ahead between two moments.
    struct Zone {
        standard: i32,
        step: i32,
        summer: [&'static str; 2],
    }

    impl Zone {
        fn offsets(&self) -> impl Fn(Micros) -> i32 {
            let summer = moment(self.summer[0])..moment(self.summer[1]);
            move |at| 60 * (self.standard + self.step * i32::from(summer.contains(&at)))
        }

        /// The next three firings, in UTC.
        fn firings(&self, schedule: &str, after: &str) -> String {
            let cron = Cron::parse(schedule).unwrap();
            let utc_offset = &self.offsets();
            let timetable = Timetable { cron, utc_offset };
            let show = |at| calendar(at / SECOND).unwrap().format("%d %R").to_string();
            Vec::from_iter(timetable.all_after(moment(after)).take(3).map(show)).join(", ")
        }
    }

    const fn zone(standard: i32, step: i32, summer: [&'static str; 2]) -> Zone {
        Zone {
            standard,
            step,
            summer,
        }
    }

    const BERLIN: Zone = zone(60, 60, ["2026-03-29 01:00", "2026-10-25 01:00"]);
    const LORD_HOWE: Zone = zone(630, 30, ["2026-10-03 15:30", "2027-04-03 15:00"]);
    /// Its clocks change at midnight.
    const SANTIAGO: Zone = zone(-240, 60, ["2026-09-06 04:00", "2027-04-04 03:00"]);

    #[test]
    fn a_fixed_time_in_a_gap_fires_once_at_its_end() {
        assert_eq!(
            BERLIN.firings("30 2 * * *", "2026-03-28 00:00"),
            "28 01:30, 29 01:00, 30 00:30"
        );
        assert_eq!(
            BERLIN.firings("0,30 2,3 * * *", "2026-03-29 00:00"),
            "29 01:00, 29 01:30, 30 00:00"
        );
        assert_eq!(
            LORD_HOWE.firings("15 2 * * *", "2026-10-02 00:00"),
            "02 15:45, 03 15:30, 04 15:15"
        );
    }

    #[test]
    fn a_fixed_time_in_a_repeat_fires_the_first_time_round() {
        assert_eq!(
            BERLIN.firings("30 2 * * *", "2026-10-24 00:00"),
            "24 00:30, 25 00:30, 26 01:30"
        );
        assert_eq!(
            BERLIN.firings("30 2 * * *", "2026-10-25 01:10"),
            "26 01:30, 27 01:30, 28 01:30"
        );
        assert_eq!(
            LORD_HOWE.firings("45 1 * * *", "2027-04-02 00:00"),
            "02 14:45, 03 14:45, 04 15:15"
        );
    }

    #[test]
    fn a_schedule_for_every_hour_keeps_its_spacing() {
        assert_eq!(
            BERLIN.firings("30 * * * *", "2026-03-29 00:00"),
            "29 00:30, 29 01:30, 29 02:30"
        );
        assert_eq!(
            BERLIN.firings("30 0-23 * * *", "2026-10-25 00:00"),
            "25 00:30, 25 01:30, 25 02:30"
        );
        assert_eq!(
            LORD_HOWE.firings("*/30 * * * *", "2027-04-03 14:00"),
            "03 14:30, 03 15:00, 03 15:30"
        );
    }

    #[test]
    fn a_schedule_for_several_times_an_hour_keeps_its_spacing_through_a_repeat() {
        assert_eq!(
            BERLIN.firings("*/5 0-6 * * *", "2026-10-25 00:50"),
            "25 00:55, 25 01:00, 25 01:05"
        );
    }

    #[test]
    fn an_interval_counts_from_1970_whatever_the_zone() {
        assert_eq!(
            BERLIN.firings("@every 90m", "2026-10-24 22:30"),
            "25 00:00, 25 01:30, 25 03:00"
        );
        assert_eq!(
            BERLIN.firings("@every 168h", "2026-01-01 00:00"),
            "08 00:00, 15 00:00, 22 00:00"
        );
    }

    /// Watches the zone's clock minute by minute, as a cron daemon does.
    fn by_watching(cron: &Cron, offset: impl Fn(Micros) -> i32, start: Micros) -> Vec<Micros> {
        let local = |at: Micros| at / SECOND + Seconds::from(offset(at));
        let Cron::Pattern(cron) = cron else {
            unreachable!()
        };
        let matches = |local| cron.first_from(calendar(local).unwrap()) == calendar(local);
        let mut latest_shown = local(start);
        let fires = |at: &Micros| {
            let mut passed = (latest_shown + 60..=local(*at)).step_by(60);
            latest_shown = latest_shown.max(local(*at));
            if cron.is_for_every_hour() {
                matches(local(*at))
            } else {
                passed.any(matches) || (cron.fires_several_times_an_hour() && matches(local(*at)))
            }
        };
        let minutes = (1..=4 * 24 * 60).map(|minute| start + minute * MINUTE);
        minutes.filter(fires).collect()
    }

    #[test]
    fn searching_agrees_with_watching_the_clock() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..120 {
            let zone = [&BERLIN, &LORD_HOWE, &SANTIAGO][round % 3];
            let mut any = |choices: &[&'static str]| choices[random.usize(..choices.len())];
            let schedule = format!(
                "{} {} * * {}",
                any(&["0", "15", "30", "45", "*/20"]),
                any(&["*", "*", "0", "1", "2", "23", "*/2", "1-3"]),
                any(&["*", "sat", "sun"]),
            );
            let cron = Cron::parse(&schedule).unwrap();
            let utc_offset = &zone.offsets();
            let start = moment(zone.summer[round % 2]) - 72 * HOUR;
            let expected = by_watching(&cron, utc_offset, start);
            let timetable = Timetable { cron, utc_offset };
            let end = start + 96 * HOUR;
            let found = timetable.all_after(start).take_while(|at| *at <= end);
            assert_eq!(Vec::from_iter(found), expected, "{schedule}");

            let cut = start + 72 * HOUR + random.i64(-2 * HOUR..2 * HOUR);
            let (before, after) = expected.split_at(expected.partition_point(|at| *at <= cut));
            assert_eq!(timetable.last_between(start, cut), before.last().copied());
            let next = timetable.first_after(cut).filter(|at| *at <= end);
            assert_eq!(next, after.first().copied(), "{schedule}");
        }
    }

    #[test]
    fn the_last_firing_of_a_year_of_seconds_is_found_without_walking_them() {
        let lookups = Cell::new(0);
        let timetable = Timetable {
            cron: Cron::parse("* * * * * *").unwrap(),
            utc_offset: &|_| {
                lookups.set(lookups.get() + 1);
                0
            },
        };
        assert_eq!(timetable.last_between(0, YEAR + SECOND - 1), Some(YEAR));
        assert!(lookups.get() < 100, "{lookups:?}");
    }

    #[test]
    fn nothing_fires_after_the_year_9999() {
        assert_eq!(BERLIN.firings("@yearly", "9998-06-01 00:00"), "31 23:00");
    }
}
