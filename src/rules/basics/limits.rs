//! The values that arguments may have.

use crate::time::{DAY, Micros, YEAR};

/// The most characters in a name, a node or a thread.
pub const NAME_CHARACTERS: usize = 255;
/// No character has more than four bytes in any of the server's encodings.
pub const NAME_BYTES: usize = 4 * NAME_CHARACTERS;
pub const DESCRIPTION_CHARACTERS: usize = 4096;
pub const METADATA_BYTES: usize = 64 * 1024;
/// A job's error is cut to [`DESCRIPTION_CHARACTERS`], and refused only if it is longer than this.
pub const ERROR_CHARACTERS: usize = 1_000_000;
/// In the result of `beehive_job_times`.
pub const LISTED_TIMES: usize = 100_000;
pub const NAMES_IN_ARRAY: usize = 100_000;
pub const LONGEST_DURATION: Micros = 100 * YEAR;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadArgument {
    pub message: String,
    pub hint: Option<String>,
}

pub type Checked<T> = Result<T, BadArgument>;

impl BadArgument {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// SQL's `interval`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// Its length as `extract(epoch FROM …)` has it, cut off just past the longest duration.
    pub fn length(self) -> Micros {
        let years = i128::from(self.months / 12);
        let months = i128::from(self.months % 12);
        let days = months * 30 + i128::from(self.days);
        let length = years * i128::from(YEAR) + days * i128::from(DAY) + i128::from(self.micros);
        let bound = i128::from(LONGEST_DURATION + 1);
        length.clamp(-bound, bound) as Micros
    }

    /// A duration above zero, such as a lease.
    pub fn positive(self, what: &str) -> Checked<Micros> {
        match self.length() {
            ..=0 => Err(BadArgument::new(format!("{what} must be above zero"))),
            _ => self.not_negative(what),
        }
    }

    pub fn not_negative(self, what: &str) -> Checked<Micros> {
        match self.length() {
            ..0 => Err(BadArgument::new(format!("{what} must not be negative"))),
            length @ 0..=LONGEST_DURATION => Ok(length),
            _ => Err(BadArgument::new(format!(
                "{what} must be at most 100 years"
            ))),
        }
    }
}

pub fn at_most(what: &str, size: usize, limit: usize, unit: &str) -> Checked<()> {
    if size > limit {
        return Err(over(what, limit, unit));
    }
    Ok(())
}

pub fn over(what: &str, limit: usize, unit: &str) -> BadArgument {
    BadArgument::new(format!("{what} is over the limit of {limit} {unit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(months: i32, days: i32, micros: i64) -> Option<Micros> {
        let interval = Interval {
            months,
            days,
            micros,
        };
        interval.positive("lease").ok()
    }

    #[test]
    fn a_lease_is_above_zero_and_at_most_a_century() {
        assert_eq!(lease(0, 0, 1), Some(1));
        assert_eq!(lease(1, -1, 0), Some(29 * DAY));
        assert_eq!(lease(1200, 0, 0), Some(100 * YEAR));
        assert_eq!(lease(1200, 0, 1), None);
        assert_eq!(lease(0, 1, -DAY), None);
        assert_eq!(lease(i32::MAX, i32::MAX, i64::MAX), None);
        assert_eq!(lease(i32::MIN, i32::MIN, i64::MIN), None);
    }
}
