//! The name of a run's lock: the job, and the run's moment in UTC.

use std::rc::Rc;

use chrono::{DateTime, NaiveDateTime};

use crate::time::{Micros, SECOND, UNIX_TO_2000};

/// How much longer the name of a run's lock is than that of its job.
pub const RUN_SUFFIX_CHARACTERS: usize = "@2026-03-14T03:30:00Z".len();

pub(super) const EXTRA_SUFFIX_CHARACTERS: usize = RUN_SUFFIX_CHARACTERS + ".123".len();

/// Whether the run was triggered, and is none of the schedule's. Those are at whole seconds.
pub(super) fn is_extra(run: Micros) -> bool {
    run % SECOND != 0
}

pub(super) fn run_name(job: &str, at: Micros) -> Rc<str> {
    let utc = DateTime::from_timestamp_micros(at + UNIX_TO_2000).unwrap_or_default();
    format!("{job}@{:?}Z", utc.naive_utc()).into()
}

/// The job and the moment, if the lock is named as a run's is.
pub fn parse_run_name(name: &str) -> Option<(&str, Micros)> {
    let (job, moment) = name.strip_suffix('Z')?.rsplit_once('@')?;
    let utc: NaiveDateTime = moment.parse().ok()?;
    let at = utc.and_utc().timestamp_micros() - UNIX_TO_2000;
    (*run_name(job, at) == *name).then_some((job, at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::HOUR;

    #[test]
    fn only_the_exact_form_is_read_back() {
        let name = run_name("a@b", -HOUR);
        assert_eq!(&*name, "a@b@1999-12-31T23:00:00Z");
        assert_eq!(parse_run_name(&name), Some(("a@b", -HOUR)));
        for other in ["jobZ", "job@2026-03-14", "job@2026-3-14T03:30:00Z"] {
            assert_eq!(parse_run_name(other), None);
        }
    }
}
