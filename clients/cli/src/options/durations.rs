//! Durations on the command line.

use std::time::Duration;

use crate::lease::Lease;

/// The longest duration that the server takes.
const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok_and(f64::is_normal) {
        return Err(format!("give a unit, as in {0}s or {0}m", text.trim()));
    }
    if text
        .split(|it: char| !it.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("write m for minutes, or months".into());
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration > CENTURY => Err("it must be at most 100 years".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; write it like 500ms, 30s, 5m or 1h30m")),
    }
}

pub fn lease(text: &str) -> Result<Lease, String> {
    match duration(text)? {
        short if short < Lease::SHORTEST => Err("it must be at least 100ms".into()),
        lease => Ok(Lease(lease)),
    }
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        short if short < Duration::from_millis(1) => Err("leave it out for no limit".into()),
        timeout => Ok(timeout),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let written = [
            ("250ms", 250),
            ("1.5s", 1500),
            ("30 s", 30_000),
            ("5m", 300_000),
            ("5min", 300_000),
            ("1h30m", 5_400_000),
            ("0s", 0),
        ];
        for (text, millis) in written {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_is_refused_with_its_cause() {
        let refused = [
            ("30", "give a unit, as in 30s"),
            ("0.5", "give a unit"),
            ("", "write it like"),
            ("-1s", "write it like"),
            ("5 fortnights", "unknown time unit"),
            ("5M", "m for minutes"),
            ("1h 30M", "m for minutes"),
            ("101years", "at most 100 years"),
            ("99ms", "at least 100ms"),
        ];
        for (text, cause) in refused {
            let error = lease(text).expect_err(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
