//! A crontab line's time fields, as a set of local times. Time zones are in `timetable`.
//!
//! The `croner` crate reads each field. Matching is done here, because that crate combines the day
//! of the month with the day of the week differently from Vixie cron, and accepts more syntax.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use croner::parser::CronParser;
use croner::{CronComponent, CronPattern};

use crate::Quoted;
use crate::limits::{BadArgument, Checked};

const LAST_YEAR: i32 = 9999;

/// A set of numbers below 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Values(u64);

impl Values {
    fn of(component: &CronComponent) -> Self {
        let values = component.values().into_iter();
        Self(values.fold(0, |bits, value| bits | 1 << value))
    }

    fn has(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    /// The members that are `least` or more, in rising order.
    fn from(self, least: u32) -> impl Iterator<Item = u32> {
        (least..u64::BITS).filter(move |value| self.has(*value))
    }
}

/// The local times at which a schedule fires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    seconds: Values,
    minutes: Values,
    hours: Values,
    days: Values,
    has_last_day: bool,
    months: Values,
    /// Sunday is 0.
    weekdays: Values,
    /// Vixie cron's rule: if neither day field begins with `*`, a date need match only one of them.
    is_either_day_enough: bool,
}

struct Field {
    name: &'static str,
    /// The step that passes over every value after the first.
    longest_step: u32,
    /// The values that it may hold, for an error's hint.
    allowed: &'static str,
}

const fn field(name: &'static str, longest_step: u32, allowed: &'static str) -> Field {
    Field {
        name,
        longest_step,
        allowed,
    }
}

const FIELDS: [Field; 6] = [
    field("second", 60, "0 to 59"),
    field("minute", 60, "0 to 59"),
    field("hour", 24, "0 to 23"),
    field("day of month", 31, "1 to 31, or L for the last"),
    field("month", 12, "1 to 12, or jan to dec"),
    field("day of week", 7, "0 to 7, or sun to sat"),
];
const DAY_OF_MONTH: usize = 3;
const DAY_OF_WEEK: usize = 5;

impl Cron {
    pub fn parse(schedule: &str) -> Checked<Self> {
        let fields = split(schedule)?;
        let pattern = read(&fields).ok_or_else(|| blame(schedule, &fields))?;
        let is_restricted = |field: usize| !fields[field].starts_with('*');
        let cron = Self {
            seconds: Values::of(&pattern.seconds),
            minutes: Values::of(&pattern.minutes),
            hours: Values::of(&pattern.hours),
            days: Values::of(&pattern.days),
            has_last_day: fields[DAY_OF_MONTH].contains(['l', 'L']),
            months: Values::of(&pattern.months),
            weekdays: Values::of(&pattern.days_of_week),
            is_either_day_enough: is_restricted(DAY_OF_MONTH) && is_restricted(DAY_OF_WEEK),
        };
        if !cron.can_fire() {
            return Err(BadArgument::new(format!(
                "schedule {} never fires: none of its months has the day of month {}",
                Quoted(schedule),
                Quoted(fields[DAY_OF_MONTH]),
            ))
            .hint("Write L for the last day of a month."));
        }
        Ok(cron)
    }

    /// Every date falls on every day of the week in some year, so only the months' lengths matter.
    fn can_fire(&self) -> bool {
        const LEAP_YEAR: i32 = 2000;
        let exists = |month, day| NaiveDate::from_ymd_opt(LEAP_YEAR, month, day).is_some();
        let has_day = |month| self.days.from(1).any(|day| exists(month, day));
        self.is_either_day_enough || self.has_last_day || self.months.from(1).any(has_day)
    }

    pub fn is_for_every_hour(&self) -> bool {
        self.hours.0.count_ones() == 24
    }

    /// The first local time that matches and is not before `start`. None after the year 9999.
    pub fn first_from(&self, start: NaiveDateTime) -> Option<NaiveDateTime> {
        let mut date = start.date();
        let mut earliest = start.time();
        while date.year() <= LAST_YEAR {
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
        let is_last = || date.succ_opt().is_some_and(|next| next.day() == 1);
        let by_month = self.days.has(date.day()) || (self.has_last_day && is_last());
        let by_week = self.weekdays.has(date.weekday().num_days_from_sunday());
        if self.is_either_day_enough {
            by_month || by_week
        } else {
            by_month && by_week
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

/// The six fields, of which a crontab line leaves out the first.
fn split(schedule: &str) -> Checked<[&str; 6]> {
    let bad =
        |problem: String| BadArgument::new(format!("schedule {} {problem}", Quoted(schedule)));
    match Vec::from_iter(schedule.split_whitespace())[..] {
        [word] if word.starts_with('@') => match spelled_out(word) {
            Some(fields) => split(fields),
            None => Err(bad("is not a known shorthand".into())
                .hint("Use @hourly, @daily, @midnight, @weekly, @monthly, @yearly or @annually.")),
        },
        [minute, hour, day, month, weekday] => Ok(["0", minute, hour, day, month, weekday]),
        [second, minute, hour, day, month, weekday] => {
            Ok([second, minute, hour, day, month, weekday])
        }
        ref fields => Err(
            bad(format!("must have 5 or 6 fields, not {}", fields.len())).hint(
                "Give minute, hour, day of month, month and day of week, as in '30 3 * * mon-fri', \
                 and no command. A sixth field, for the second, goes first.",
            ),
        ),
    }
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

fn read(fields: &[&str; 6]) -> Option<CronPattern> {
    let pattern = CronParser::new().parse(&fields.join(" ")).ok()?.pattern;
    let is_plain = |(position, text): (usize, &&str)| {
        (text.split(',')).all(|item| is_crontab_syntax(position, item))
    };
    fields.iter().enumerate().all(is_plain).then_some(pattern)
}

/// Whether an item of a list, which `croner` has accepted, is free of that crate's extensions: `?`,
/// `15W`, `5L`, `5#2` and `+mon`. A step such as `*/90` is refused too: it reads as "every 90
/// minutes", and would fire every 60.
fn is_crontab_syntax(position: usize, item: &str) -> bool {
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_name = |text: &str| text.len() == 3 && text.bytes().all(|it| it.is_ascii_alphabetic());
    let is_value = |text: &str| is_number(text) || (position > DAY_OF_MONTH && is_name(text));
    let is_last_day = position == DAY_OF_MONTH && item.eq_ignore_ascii_case("L");
    (step.parse()).is_ok_and(|step: u32| step <= FIELDS[position].longest_step)
        && (range == "*" || is_last_day || range.split('-').all(is_value))
}

/// The error for fields that cannot be read. It names the first that fails when it stands alone.
fn blame(schedule: &str, fields: &[&str; 6]) -> BadArgument {
    let fails_alone = |position: &usize| {
        let mut alone = ["*"; 6];
        alone[*position] = fields[*position];
        read(&alone).is_none()
    };
    let position = (0..fields.len()).find(fails_alone).unwrap_or(DAY_OF_WEEK);
    let field = &FIELDS[position];
    BadArgument::new(format!(
        "the {} field of schedule {} cannot be {}",
        field.name,
        Quoted(schedule),
        Quoted(fields[position]),
    ))
    .hint(format!(
        "Use * or {}; a rising range such as 1-5; a step of at most {} such as */2 or 1-5/2; or a \
         list of these with commas.",
        field.allowed, field.longest_step,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three matches from Thursday, 1 January 2026.
    fn firings(schedule: &str) -> String {
        let cron = Cron::parse(schedule).unwrap();
        let first = cron.first_from("2026-01-01T00:00:00".parse().unwrap());
        let next = |last: &NaiveDateTime| cron.first_from(*last + chrono::TimeDelta::seconds(1));
        let times = std::iter::successors(first, next).take(3);
        Vec::from_iter(times.map(|time| time.format("%y-%m-%d %T").to_string())).join(", ")
    }

    fn dates(schedule: &str) -> String {
        firings(schedule).replace(" 00:00:00", "")
    }

    #[test]
    fn fields_take_names_ranges_lists_and_steps() {
        assert_eq!(
            firings("30 3 * * mon-fri"),
            "26-01-01 03:30:00, 26-01-02 03:30:00, 26-01-05 03:30:00"
        );
        assert_eq!(
            firings("10-50/40 5,7 9 * * *"),
            "26-01-01 09:05:10, 26-01-01 09:05:50, 26-01-01 09:07:10"
        );
        assert_eq!(dates("0 0 */10 * *"), "26-01-01, 26-01-11, 26-01-21");
        assert_eq!(dates("0 0 1 */5 *"), "26-01-01, 26-06-01, 26-11-01");
        assert_eq!(dates("0 0 1 jul,dec *"), "26-07-01, 26-12-01, 27-07-01");
        assert_eq!(dates("0 0 L * *"), "26-01-31, 26-02-28, 26-03-31");
        assert_eq!(dates("0 0 15,l 2 *"), "26-02-15, 26-02-28, 27-02-15");
        assert_eq!(dates("0 0 29 2 *"), "28-02-29, 32-02-29, 36-02-29");
    }

    #[test]
    fn a_schedule_is_read_as_people_paste_it() {
        for (pasted, plain) in [
            (" 30\t03  * *\tMon-FRI\r\n", "30 3 * * 1-5"),
            ("0 0 * * 7", "0 0 * * 0"),
            ("0 0 * * 5-7", "0 0 * * 0,5,6"),
            ("0 0 * * sat-sun", "0 0 * * 0,6"),
            ("0 0 * * wed", "0 0 0 * * 3"),
            ("*/60 */24 * * *", "0 0 * * *"),
            ("@HOURLY", "0 * * * *"),
            (" @midnight ", "@daily"),
            ("@weekly", "0 0 * * sun"),
            ("@monthly", "0 0 1 * *"),
            ("@annually", "0 0 1 jan *"),
        ] {
            assert_eq!(Cron::parse(pasted).unwrap(), Cron::parse(plain).unwrap());
        }
    }

    #[test]
    fn the_day_fields_combine_as_in_vixie_cron() {
        assert_eq!(dates("0 0 6 * fri"), "26-01-02, 26-01-06, 26-01-09");
        assert_eq!(dates("0 0 1-31 * fri"), "26-01-01, 26-01-02, 26-01-03");
        // A field that begins with a star makes both count, even if it has a step.
        assert_eq!(dates("0 0 */2 * fri"), "26-01-09, 26-01-23, 26-02-13");
        assert_eq!(dates("0 0 1-7 * */7"), "26-01-04, 26-02-01, 26-03-01");
        assert_eq!(dates("0 0 30 2 mon"), "26-02-02, 26-02-09, 26-02-16");
    }

    #[test]
    fn an_error_names_the_field_at_fault() {
        for (schedule, words) in [
            ("60 * * * * *", "the second field"),
            ("60 * * * *", "the minute field"),
            ("*/0 * * * *", "the minute field"),
            ("*/90 * * * *", "the minute field"),
            ("5/15 * * * *", "the minute field"),
            ("1,,2 * * * *", "the minute field"),
            ("0 24 * * *", "the hour field"),
            ("0 22-2 * * *", "the hour field"),
            ("0 0 0 * *", "the day of month field"),
            ("0 0 15W * *", "the day of month field"),
            ("0 0 LW * *", "the day of month field"),
            ("0 0 ? * mon", "the day of month field"),
            ("0 0 * 13 *", "the month field"),
            ("0 0 * mon *", "the month field"),
            ("0 0 * * 8", "the day of week field"),
            ("0 0 * * 5L", "the day of week field"),
            ("0 0 * * fri#2", "the day of week field"),
            ("0 0 1 * +mon", "the day of week field"),
            ("0 0 * * ſun", "the day of week field"),
            ("30 3 * * * /bin/backup", "the day of week field"),
            ("0 0 30 2 *", "never fires"),
            ("0 0 31 apr,jun *", "never fires"),
            ("* * * *", "not 4"),
            ("0 0 0 * * * 2026", "not 7"),
            (" ", "not 0"),
            ("@reboot", "shorthand"),
        ] {
            let error = Cron::parse(schedule).expect_err(schedule);
            assert!(error.message.contains(words), "{schedule}: {error:?}");
        }
    }

    #[test]
    fn any_text_is_refused_or_fires() {
        const PIECES: [&str; 18] = [
            "*", "*", "*", "0", "2", "7", "31", "65535", "-", ",", "/", "L", "W", "#", "sun",
            "feb", "é", "@",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut fields = ["*", "*", "*", "*", "*"].map(String::from);
            for _ in 0..2 {
                let pieces = (0..random.usize(1..5)).map(|_| PIECES[random.usize(..PIECES.len())]);
                let text = pieces.collect();
                fields[random.usize(..5)] = text;
            }
            if let Ok(cron) = Cron::parse(&fields.join(" ")) {
                assert!(cron.first_from(NaiveDateTime::default()).is_some());
                accepted += 1;
            }
        }
        assert!(accepted > 100, "only {accepted} were schedules");
    }
}
