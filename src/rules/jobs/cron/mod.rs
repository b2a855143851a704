//! Reading a schedule as cron, Spring, Quartz, Kubernetes or Go write it. Time zones are in `timetable`.
//!
//! Where those dialects disagree on what a text means, it is refused, and the hint spells out each reading.

mod every;
mod field;
mod pattern;
#[cfg(test)]
mod tests;

use field::{DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, SECOND};
pub use pattern::Pattern;

use crate::Quoted;
use crate::limits::{BadArgument, Checked};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cron {
    /// Whenever a zone's clock shows a match.
    Pattern(Pattern),
    /// At each multiple of so many seconds from 1970, so that all hosts agree.
    Every(i64),
}

impl Cron {
    /// The zone that a `CRON_TZ=` or `TZ=` prefix names, and the rest of the schedule.
    pub fn split_zone(schedule: &str) -> (Option<&str>, &str) {
        let (first, rest) =
            (schedule.trim_start().split_once(char::is_whitespace)).unwrap_or_default();
        match first.split_once('=') {
            Some(("CRON_TZ" | "TZ", zone)) => (Some(zone), rest.trim()),
            _ => (None, schedule),
        }
    }

    /// Reads a schedule that has no zone in front.
    pub fn parse(schedule: &str) -> Checked<Self> {
        let words = Vec::from_iter(schedule.split_whitespace());
        let pattern = match words[..] {
            [first, ref rest @ ..] if first.eq_ignore_ascii_case("@every") => {
                return every::seconds(&rest.concat()).map(Self::Every).ok_or_else(|| {
                    bad(schedule, "must give a whole number of seconds, up to a year")
                        .hint("Write it as in '@every 90s' or '@every 1h30m', with the units h, m and s.")
                });
            }
            [word] if word.starts_with('@') => {
                return Self::parse(spelled_out(word).ok_or_else(|| {
                    bad(schedule, "is not a known shorthand").hint(
                        "Use @hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually or @every.",
                    )
                })?);
            }
            _ if words.len() == 7 && words[6] != "*" => {
                let problem = format!(
                    "cannot have {} as its seventh field, the year",
                    Quoted(words[6])
                );
                return Err(bad(schedule, &problem)
                    .hint("Use * or leave the year out, and give no command."));
            }
            _ if (5..=7).contains(&words.len()) => Fields { schedule, words }.read()?,
            _ => {
                let problem = format!("must have 5 or 6 fields, not {}", words.len());
                return Err(bad(schedule, &problem).hint(
                    "Give minute, hour, day of month, month and day of week, as in '30 3 * * mon-fri', \
                     and no command. A sixth field, for the second, goes first.",
                ));
            }
        };
        Ok(Self::Pattern(pattern))
    }
}

fn bad(schedule: &str, problem: &str) -> BadArgument {
    BadArgument::new(format!("schedule {} {problem}", Quoted(schedule)))
}

fn spelled_out(shorthand: &str) -> Option<&'static str> {
    Some(match shorthand.to_ascii_lowercase().as_str() {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        _ => return None,
    })
}

/// A schedule of five fields, or with the second in front, or with Quartz's year behind as well.
struct Fields<'a> {
    schedule: &'a str,
    words: Vec<&'a str>,
}

impl Fields<'_> {
    /// All six, from the second to the day of the week.
    fn six(&self) -> [&str; 6] {
        let absent = 6_usize.saturating_sub(self.words.len());
        std::array::from_fn(|field| field.checked_sub(absent).map_or("0", |at| self.words[at]))
    }

    fn read(&self) -> Checked<Pattern> {
        let [second, minute, hour, day, month, marked_weekday] = self.six();
        let (is_either_enough, weekday) = match marked_weekday.split_at_checked(1) {
            Some(("+", rest)) => (Some(false), rest),
            Some(("|", rest)) => (Some(true), rest),
            _ => (None, marked_weekday),
        };
        let schedule = self.schedule;
        let is_starred = |text: &str| text.starts_with(['*', '?']);
        let pattern = Pattern {
            seconds: SECOND.values(schedule, second)?,
            minutes: MINUTE.values(schedule, minute)?,
            hours: HOUR.values(schedule, hour)?,
            days: DAY_OF_MONTH.days(schedule, day)?,
            months: MONTH.values(schedule, month)?,
            weekdays: DAY_OF_WEEK.weekdays(schedule, weekday)?,
            // Vixie cron's rule.
            is_either_day_enough: is_either_enough
                .unwrap_or(!is_starred(day) && !is_starred(weekday)),
        };
        let is_restricted = |text| !["*", "?", "*/1"].contains(&text);
        if (day == "?" || self.words.len() == 7) && field::has_numbered_weekday(weekday) {
            return Err(self.two_numberings(weekday));
        }
        if self.words.len() > 5
            && is_either_enough.is_none()
            && is_restricted(day)
            && is_restricted(weekday)
        {
            return Err(self.both_or_either());
        }
        if !pattern.can_fire() {
            let problem = format!(
                "never fires: none of its months has such a day as {}",
                Quoted(day)
            );
            return Err(bad(schedule, &problem).hint("Write L for the last day of a month."));
        }
        Ok(pattern)
    }

    /// This schedule with another day of the week.
    fn with_weekday(&self, weekday: &str) -> String {
        let before = &self.words[..self.words.len().min(6) - 1];
        format!("{} {weekday}", before.join(" "))
    }

    fn two_numberings(&self, weekday: &str) -> BadArgument {
        let readings = [
            (0, "Sunday is 0 or 7, as in cron and Spring"),
            (1, "Sunday is 1, as in Quartz"),
        ];
        let readings = readings.into_iter().filter_map(|(sunday, dialect)| {
            let named = self.with_weekday(&field::with_named_weekdays(weekday, sunday)?);
            Some(format!("Write '{named}' if {dialect}."))
        });
        bad(
            self.schedule,
            "is ambiguous: dialects number the days of the week differently",
        )
        .hint(Vec::from_iter(readings).join(" "))
    }

    fn both_or_either(&self) -> BadArgument {
        let weekday = self.six()[5];
        let both = self.with_weekday(&format!("+{weekday}"));
        let mut either = self.with_weekday(&format!("|{weekday}"));
        let as_in_cron = self.words[1..6].join(" ");
        if Cron::parse(&as_in_cron)
            .is_ok_and(|it| Cron::parse(&either).is_ok_and(|other| other == it))
        {
            either = as_in_cron;
        }
        let readings = [
            (both, "a day must match both, as in Spring"),
            (either, "either is enough, as in cron and Go"),
        ];
        let accepted = readings
            .iter()
            .filter(|(schedule, _)| Cron::parse(schedule).is_ok());
        let hints = accepted.map(|(schedule, meaning)| format!("Write '{schedule}' if {meaning}."));
        bad(self.schedule, "is ambiguous: it has six fields, and restricts both the day of month and the day of week")
            .hint(Vec::from_iter(hints).join(" "))
    }
}
