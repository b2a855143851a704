//! A schedule's fields, as a set of local times.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Weekday};

const LAST_YEAR: i32 = 9999;

/// A set of numbers below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Values(u64);

impl Values {
    pub fn add(&mut self, value: u32) {
        self.0 |= 1 << value;
    }

    pub fn has(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    /// The members that are `least` or more, in rising order.
    pub fn from(self, least: u32) -> impl Iterator<Item = u32> {
        (least..u64::BITS).filter(move |value| self.has(*value))
    }
}

/// Days of a month, counted from either end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Dates {
    pub numbered: Values,
    /// The last day is 0.
    pub before_last: Values,
}

impl Dates {
    fn has(&self, day: u32, last: u32) -> bool {
        (1..=last).contains(&day) && (self.numbered.has(day) || self.before_last.has(last - day))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct DaysOfMonth {
    pub exact: Dates,
    /// Each stands for the nearest day from Monday to Friday within its month.
    pub nearest_weekday: Dates,
}

impl DaysOfMonth {
    fn has(&self, date: NaiveDate) -> bool {
        let (day, last) = (date.day(), date.num_days_in_month().into());
        let stands_for = |other| self.nearest_weekday.has(other, last);
        self.exact.has(day, last)
            || match date.weekday() {
                Weekday::Sat | Weekday::Sun => false,
                Weekday::Mon => {
                    stands_for(day) || stands_for(day - 1) || (day == 3 && stands_for(1))
                }
                Weekday::Fri => {
                    stands_for(day) || stands_for(day + 1) || (day + 2 == last && stands_for(last))
                }
                _ => stands_for(day),
            }
    }
}

/// Sunday is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct DaysOfWeek {
    pub every: Values,
    /// Those of a month's first seven days, of its second seven, and so on.
    pub nth: [Values; 5],
    pub last: Values,
}

impl DaysOfWeek {
    fn has(&self, date: NaiveDate) -> bool {
        let weekday = date.weekday().num_days_from_sunday();
        self.every.has(weekday)
            || self.nth[date.day0() as usize / 7].has(weekday)
            || (self.last.has(weekday) && date.day() + 7 > date.num_days_in_month().into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub(super) seconds: Values,
    pub(super) minutes: Values,
    pub(super) hours: Values,
    pub(super) days: DaysOfMonth,
    pub(super) months: Values,
    pub(super) weekdays: DaysOfWeek,
    pub(super) is_either_day_enough: bool,
}

impl Pattern {
    /// Every kind of year comes round within 28.
    pub(super) fn can_fire(&self) -> bool {
        self.first_up_to(NaiveDateTime::default(), 1970 + 28)
            .is_some()
    }

    pub fn is_for_every_hour(&self) -> bool {
        self.hours.0.count_ones() == 24
    }

    pub fn fires_several_times_an_hour(&self) -> bool {
        self.seconds.0.count_ones() * self.minutes.0.count_ones() > 1
    }

    /// The first local time that matches and is not before `start`. None after the year 9999.
    pub fn first_from(&self, start: NaiveDateTime) -> Option<NaiveDateTime> {
        self.first_up_to(start, LAST_YEAR)
    }

    fn first_up_to(&self, start: NaiveDateTime, last_year: i32) -> Option<NaiveDateTime> {
        let mut date = start.date();
        let mut earliest = start.time();
        while date.year() <= last_year {
            if !self.months.has(date.month()) {
                date = date.with_day(1)?.checked_add_months(Months::new(1))?;
            } else if self.has_day(date)
                && let Some(time) = self.first_time_from(earliest)
            {
                return Some(date.and_time(time));
            } else {
                date = date.checked_add_days(Days::new(1))?;
            }
            earliest = NaiveTime::MIN;
        }
        None
    }

    fn has_day(&self, date: NaiveDate) -> bool {
        if self.is_either_day_enough {
            self.days.has(date) || self.weekdays.has(date)
        } else {
            self.days.has(date) && self.weekdays.has(date)
        }
    }

    fn first_time_from(&self, start: NaiveTime) -> Option<NaiveTime> {
        self.hours.from(start.hour()).find_map(|hour| {
            let is_first_hour = hour == start.hour();
            let least_minute = if is_first_hour { start.minute() } else { 0 };
            self.minutes.from(least_minute).find_map(|minute| {
                let is_first_minute = is_first_hour && minute == start.minute();
                let least_second = if is_first_minute { start.second() } else { 0 };
                NaiveTime::from_hms_opt(hour, minute, self.seconds.from(least_second).next()?)
            })
        })
    }
}
