//! Periods given as an interval.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta};

use super::Period;
use crate::limits::{BadArgument, Checked, Interval};
use crate::time::{DAY, HOUR, Micros};

/// The period of this length that `at` lies in, named for its start.
pub fn every(interval: Interval, at: DateTime<FixedOffset>) -> Checked<Period> {
    let length = interval.positive("every")?;
    let (suffix, longest) = match interval.months {
        0 => (by_length(length, at), length),
        months if interval.days == 0 && interval.micros == 0 => {
            let month = at.year() * 12 + at.month0().cast_signed();
            let first = month - month % months;
            let longest = Micros::from(months / 12 * 366 + months % 12 * 31) * DAY;
            let suffix = format!("@{:04}-{:02}-01", first / 12, first % 12 + 1);
            (suffix, longest)
        }
        _ => {
            return Err(BadArgument::new("every mixes months with days or time")
                .hint("Use whole months, or an interval without months."));
        }
    };
    Ok(Period {
        suffix,
        // The end of summer time adds an hour, unless the repeated hour has periods of its own.
        longest: longest + if HOUR % length == 0 { 0 } else { HOUR },
        is_binding: true,
    })
}

fn by_length(length: Micros, at: DateTime<FixedOffset>) -> String {
    // Periods are counted from the first day of the year 1, which was a Monday.
    let origin = NaiveDateTime::from(NaiveDate::from_ymd_opt(1, 1, 1).unwrap_or_default());
    let elapsed = (at.naive_local() - origin).num_microseconds().unwrap_or(0);
    let start = origin + TimeDelta::microseconds(elapsed - elapsed % length);
    if length % DAY == 0 {
        format!("@{:?}", start.date())
    } else if HOUR % length == 0 {
        format!("@{start:?}{}", at.offset())
    } else {
        format!("@{start:?}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

    fn suffix(months: i32, days: i32, micros: Micros, at: &str) -> String {
        let interval = Interval {
            months,
            days,
            micros,
        };
        every(interval, at.parse().unwrap()).unwrap().suffix
    }

    #[test]
    fn a_period_is_named_for_its_start() {
        let at = "2024-02-29T18:29:59+01:00";
        assert_eq!(suffix(0, 0, 15 * MINUTE, at), "@2024-02-29T18:15:00+01:00");
        assert_eq!(suffix(0, 0, 12 * HOUR, at), "@2024-02-29T12:00:00");
        assert_eq!(suffix(0, 0, DAY, at), "@2024-02-29");
        assert_eq!(suffix(0, 7, 0, at), "@2024-02-26");
        assert_eq!(suffix(3, 0, 0, at), "@2024-01-01");
    }

    #[test]
    fn the_repeated_hour_is_a_second_hour_of_the_same_day() {
        let summer = "2026-10-25T02:30:00+02:00";
        let winter = "2026-10-25T02:30:00+01:00";
        assert_ne!(suffix(0, 0, HOUR, summer), suffix(0, 0, HOUR, winter));
        assert_eq!(suffix(0, 1, 0, summer), suffix(0, 1, 0, winter));
    }
}
