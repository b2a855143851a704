//! Reading one field of a schedule: a list of values, ranges and steps.

use super::pattern::{DaysOfMonth, DaysOfWeek, Values};
use crate::Quoted;
use crate::limits::{BadArgument, Checked};

pub(super) struct Field {
    name: &'static str,
    least: u32,
    /// How many values there are before they come round again.
    count: u32,
    /// The names of the values, from the least.
    names: &'static [&'static str],
    /// What it may hold, for an error's hint.
    allowed: &'static str,
}

const fn field(name: &'static str, least: u32, count: u32, allowed: &'static str) -> Field {
    Field {
        name,
        least,
        count,
        names: &[],
        allowed,
    }
}

pub(super) const SECOND: Field = field("second", 0, 60, "0 to 59");
pub(super) const MINUTE: Field = field("minute", 0, 60, "0 to 59");
pub(super) const HOUR: Field = field("hour", 0, 24, "0 to 23");
pub(super) const DAY_OF_MONTH: Field =
    field("day of month", 1, 31, "1 to 31, L for the last, L-2 or 15W");
pub(super) const MONTH: Field = Field {
    names: &[
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ],
    ..field("month", 1, 12, "1 to 12, or jan to dec")
};
pub(super) const DAY_OF_WEEK: Field = Field {
    names: &[
        "sunday",
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
    ],
    ..field(
        "day of week",
        0,
        7,
        "0 to 7, sun to sat, mon#1 for the first Monday or friL for the last Friday",
    )
};

fn number(text: &str) -> Option<u32> {
    (text.parse().ok()).filter(|_| text.bytes().all(|it| it.is_ascii_digit()))
}

impl Field {
    pub fn values(&self, schedule: &str, text: &str) -> Checked<Values> {
        self.read(schedule, text, |item, values| self.add(item, values))
    }

    pub fn days(&self, schedule: &str, text: &str) -> Checked<DaysOfMonth> {
        self.read(
            schedule,
            any_for_question_mark(text),
            |item, days: &mut DaysOfMonth| {
                let (date, dates) = match item.strip_suffix('w') {
                    Some(date) => (date, &mut days.nearest_weekday),
                    None if item.starts_with('l') => (item, &mut days.exact),
                    None => return self.add(item, &mut days.exact.numbered),
                };
                match date.strip_prefix("l-") {
                    Some(before) => dates
                        .before_last
                        .add(number(before).filter(|it| *it < self.count)?),
                    None if date == "l" => dates.before_last.add(0),
                    None => dates.numbered.add(self.value(date)?),
                }
                Some(())
            },
        )
    }

    pub fn weekdays(&self, schedule: &str, text: &str) -> Checked<DaysOfWeek> {
        self.read(
            schedule,
            any_for_question_mark(text),
            |item, days: &mut DaysOfWeek| {
                let (day, days) = match (item.split_once('#'), item.strip_suffix('l')) {
                    (Some((day, nth)), _) => (
                        day,
                        days.nth.get_mut(number(nth)?.checked_sub(1)? as usize)?,
                    ),
                    (None, Some(day)) => (day, &mut days.last),
                    (None, None) => return self.add(item, &mut days.every),
                };
                days.add(self.value(day)? % self.count);
                Some(())
            },
        )
    }

    /// Has `add` read each item of the list, in lower case.
    fn read<T: Default>(
        &self,
        schedule: &str,
        text: &str,
        add: impl Fn(&str, &mut T) -> Option<()>,
    ) -> Checked<T> {
        let mut all = T::default();
        let read = (text.to_ascii_lowercase().split(',')).try_for_each(|item| add(item, &mut all));
        read.map(|()| all).ok_or_else(|| {
            let (name, schedule, text) = (self.name, Quoted(schedule), Quoted(text));
            BadArgument::new(format!("the {name} field of schedule {schedule} cannot be {text}")).hint(format!(
                "Use * or {}; a range such as 1-5; a step of at most {} such as */2 or 1-5/2; or a list of these with commas.",
                self.allowed, self.count,
            ))
        })
    }

    /// Adds a value or a range, which may wrap round. A step such as `*/90` is refused: it reads as
    /// "every 90 minutes", and would fire every 60.
    fn add(&self, item: &str, values: &mut Values) -> Option<()> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (
                range,
                Some(number(step).filter(|it| (1..=self.count).contains(it))?),
            ),
            None => (item, None),
        };
        let greatest = self.least + self.count - 1;
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if range == "*" => (self.least, greatest),
            None => {
                let first = self.value(range)?;
                (first, step.map_or(first, |_| greatest.max(first)))
            }
        };
        let last = if last < first {
            last + self.count
        } else {
            last
        };
        for value in (first..=last).step_by(step.unwrap_or(1) as usize) {
            values.add((value - self.least) % self.count + self.least);
        }
        Some(())
    }

    /// A number, a name, or a name's first three letters. Sunday may be 7.
    fn value(&self, text: &str) -> Option<u32> {
        let greatest = self.least + self.count - u32::from(self.name != DAY_OF_WEEK.name);
        let is_it = |name: &&str| *name == text || name[..3] == *text;
        let named = || Some(self.least + self.names.iter().position(is_it)? as u32);
        (number(text).filter(|it| (self.least..=greatest).contains(it))).or_else(named)
    }
}

fn any_for_question_mark(text: &str) -> &str {
    if text == "?" { "*" } else { text }
}

/// An item of a list as its days, and what follows them, such as a step.
fn split_days(item: &str) -> (&str, &str) {
    item.split_at(item.find(['/', '#', 'l', 'L']).unwrap_or(item.len()))
}

pub(super) fn has_numbered_weekday(text: &str) -> bool {
    (text.split(',')).any(|item| split_days(item).0.bytes().any(|it| it.is_ascii_digit()))
}

/// The field with names for its numbers. None if it has a number below that of `sunday`.
pub(super) fn with_named_weekdays(text: &str, sunday: u32) -> Option<String> {
    let name = |day: &str| match number(day) {
        Some(day) => {
            Some(DAY_OF_WEEK.names[day.checked_sub(sunday)? as usize % 7][..3].to_uppercase())
        }
        None => Some(day.to_owned()),
    };
    let items = text.split(',').map(|item| {
        let (days, rest) = split_days(item);
        // Both ends would have one name.
        let days = if (days, sunday) == ("0-7", 0) {
            "0-6"
        } else {
            days
        };
        Some(
            days.split('-')
                .map(name)
                .collect::<Option<Vec<_>>>()?
                .join("-")
                + rest,
        )
    });
    Some(items.collect::<Option<Vec<_>>>()?.join(","))
}
