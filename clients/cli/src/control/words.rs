//! Times as people say them.

/// A length of time, in its two largest units.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (large, unit, small, subunit) = match whole {
        _ if seconds < 0.9995 => return format!("{:.0} ms", seconds.max(0.0) * 1000.0),
        0..60 => (whole, "s", 0, ""),
        60..3600 => (whole / 60, "min", whole % 60, "s"),
        3600..86_400 => (whole / 3600, "h", whole % 3600 / 60, "min"),
        _ => (whole / 86_400, "d", whole % 86_400 / 3600, "h"),
    };
    match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {subunit}"),
    }
}

/// A moment that is this many seconds ahead.
pub fn moment(seconds: f64) -> String {
    match seconds {
        _ if seconds.is_infinite() => "never".into(),
        _ if seconds.abs() < 1.0 => "now".into(),
        ..0.0 => format!("{} ago", span(-seconds)),
        _ => format!("in {}", span(seconds)),
    }
}

/// An error's first line, which says how the attempt ended, and its last, which tends to say why.
pub fn gist(error: &str) -> String {
    const LONGEST: usize = 100;
    let mut lines = error.lines().map(str::trim).filter(|it| !it.is_empty());
    let ends = Vec::from_iter([lines.next(), lines.next_back()].into_iter().flatten()).join(": ");
    match ends.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &ends[..end]),
        None => ends,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_said_in_their_two_largest_units() {
        for (seconds, words) in [
            (0.4, "now"),
            (-59.7, "1 min ago"),
            (125.0, "in 2 min 5 s"),
            (-11_160.0, "3 h 6 min ago"),
            (86_400.0 * 400.0 + 59.0, "in 400 d"),
            (f64::INFINITY, "never"),
        ] {
            assert_eq!(moment(seconds), words);
        }
        assert_eq!([0.25, 0.9999].map(span), ["250 ms", "1 s"]);
    }

    #[test]
    fn a_gist_has_both_ends_of_an_error_and_cuts_no_character() {
        assert_eq!(
            gist("exit code 1\nnoise\ndisk full\n\n"),
            "exit code 1: disk full"
        );
        assert_eq!(gist(&"é".repeat(101)), "é".repeat(100) + "...");
    }
}
