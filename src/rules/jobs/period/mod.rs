//! The period of the calendar that a job's lock is named for.

mod every;
mod pattern;

use chrono::{DateTime, Datelike, FixedOffset};
pub use every::every;
pub use pattern::formatted;

use crate::Quoted;
use crate::limits::{BadArgument, Checked, LONGEST_DURATION};
use crate::time::{Micros, UNIX_TO_2000};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Period {
    /// What follows the job's name in the name of its lock.
    pub suffix: String,
    /// The longest that such a period lasts.
    pub longest: Micros,
    /// Whether a permanent job's record lasts for `longest` even if its retention was given as
    /// less.
    pub is_binding: bool,
}

impl Period {
    /// This period, for a moment that is still `lead` in the future. The job's record has to
    /// outlast that time too.
    pub fn seen_ahead(mut self, lead: Micros) -> Self {
        if self.longest > 0 {
            self.longest = (self.longest + lead.max(0)).min(LONGEST_DURATION);
        }
        self
    }
}

/// The moment `at` as it is read in a zone that is `offset` seconds ahead of UTC.
pub fn local_time(at: Micros, offset: i32) -> Checked<DateTime<FixedOffset>> {
    let utc = (at.checked_add(UNIX_TO_2000)).and_then(DateTime::from_timestamp_micros);
    utc.zip(FixedOffset::east_opt(offset))
        .map(|(utc, offset)| utc.with_timezone(&offset))
        .filter(|local| (1..=9999).contains(&local.year()))
        .ok_or_else(|| BadArgument::new("at must be in the years 1 to 9999"))
}

/// Whether this can be an IANA name. The server would also take POSIX rules such as `UTC+1`, which
/// mean the opposite of what they seem to, and names that depend on the host.
pub fn may_be_iana_zone(name: &str) -> bool {
    const WITH_DIGITS: [&str; 7] = [
        "gmt0", "gmt+0", "gmt-0", "est5edt", "cst6cdt", "mst7mdt", "pst8pdt",
    ];
    let name = name.to_ascii_lowercase();
    let area = name.split('/').next().unwrap_or_default();
    if ["", "localtime", "posixrules", "posix", "right", "factory"].contains(&area) {
        return false;
    }
    let is_etc = |hours: i32| name == format!("etc/gmt{hours:+}");
    (name.chars()).all(|letter| letter.is_ascii_lowercase() || "/_-".contains(letter))
        || WITH_DIGITS.contains(&name.as_str())
        || ["etc/gmt0", "etc/gmt-0"].contains(&name.as_str())
        || (-14..=12).any(is_etc)
}

pub fn unknown_zone(name: &str) -> BadArgument {
    BadArgument::new(format!("time_zone {} is not an IANA name", Quoted(name)))
        .hint("Name a city, such as 'Europe/Berlin', or 'UTC'.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_and_host_zones_are_not_iana_names() {
        for name in ["UTC", "America/Port-au-Prince", "Etc/GMT-14", "EST5EDT"] {
            assert!(may_be_iana_zone(name), "{name}");
        }
        for name in [
            "UTC+1",
            "+01:00",
            "Etc/GMT+13",
            "localtime",
            "right/UTC",
            "",
        ] {
            assert!(!may_be_iana_zone(name), "{name}");
        }
    }

    #[test]
    fn infinity_has_no_period() {
        assert!(local_time(Micros::MAX, 0).is_err());
        assert!(local_time(Micros::MIN, 0).is_err());
    }
}
