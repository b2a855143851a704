//! The duration of an `@every` schedule, as Go writes it.

const LONGEST: f64 = 366.0 * 86_400.0;

/// None unless it is a whole number of seconds, from one to a year.
pub(super) fn seconds(duration: &str) -> Option<i64> {
    let mut total = 0.0;
    for part in duration.split_inclusive(['h', 'm', 's']) {
        let (number, unit) = part.split_at_checked(part.len() - 1)?;
        let length = match unit {
            "h" => 3_600.0,
            "m" => 60.0,
            "s" => 1.0,
            _ => return None,
        };
        let is_plain = number.bytes().all(|it| it.is_ascii_digit() || it == b'.');
        total += length * number.parse::<f64>().ok().filter(|_| is_plain)?;
    }
    let is_whole = (total - f64::round(total)).abs() < 1e-6;
    (is_whole && (1.0..=LONGEST).contains(&total)).then_some(total.round() as i64)
}
