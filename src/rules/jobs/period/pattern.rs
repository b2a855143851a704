//! Periods given as a Java date pattern.

use chrono::{DateTime, Datelike, FixedOffset, Month, Timelike};

use super::Period;
use crate::Quoted;
use crate::limits::{BadArgument, Checked};
use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND};

const JAVA: &str = "This is a Java pattern, not one for to_char: write yyyyMMdd or yyyyMMddHHmm.";
const LETTERS: &str = "Use y, M, d, H, m, s, D for the day of the year, or Y with w for ISO weeks. \
                       Put other letters in single quotes.";

#[derive(Debug)]
enum Part {
    /// A letter, and how many times it is repeated.
    Field(char, usize),
    Text(char),
}

/// The period that `at` lies in, named by `pattern`.
pub fn formatted(pattern: &str, at: DateTime<FixedOffset>) -> Checked<Period> {
    let refuse = |(cause, hint): Fault| {
        BadArgument::new(format!("date_format {} {cause}", Quoted(pattern))).hint(hint)
    };
    let parts = parse(pattern).map_err(refuse)?;
    check(&parts).map_err(refuse)?;
    let spans = parts.iter().filter_map(|part| match part {
        Part::Field(letter, _) => span(*letter),
        Part::Text(_) => None,
    });
    Ok(Period {
        suffix: parts.iter().map(|part| render(part, at)).collect(),
        longest: spans.min().map_or(0, |span| span + HOUR),
        is_binding: false,
    })
}

/// What is wrong, and a hint.
type Fault = (String, &'static str);

fn parse(pattern: &str) -> Result<Vec<Part>, Fault> {
    let mut parts = Vec::new();
    let mut is_quoted = false;
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\'' && characters.next_if_eq(&'\'').is_none() {
            is_quoted = !is_quoted;
        } else if character.is_ascii_alphabetic() && !is_quoted {
            let repeats = std::iter::from_fn(|| characters.next_if_eq(&character)).count();
            parts.push(Part::Field(character, 1 + repeats));
        } else {
            parts.push(Part::Text(character));
        }
    }
    if is_quoted {
        let hint = "Close the quote. Two in a row stand for the character itself.";
        return Err(("has a quote that is not closed".to_owned(), hint));
    }
    Ok(parts)
}

/// Refuses what is not understood, and what would give two periods one name or one period two.
fn check(parts: &[Part]) -> Result<(), Fault> {
    let letters = String::from_iter(parts.iter().filter_map(|part| match part {
        Part::Field(letter, _) => Some(letter),
        Part::Text(_) => None,
    }));
    let has = |any: &str| letters.contains(|letter| any.contains(letter));
    let fault = |cause: &str, hint| Err((cause.to_owned(), hint));
    let is_hh24 = |three: &[Part]| {
        use Part::{Field, Text};
        matches!(three, [Field('H', _), Text('2'), Text('4')])
    };

    if has("Y") && !has("wW") {
        return fault("has Y, the year of the ISO week, without w", JAVA);
    }
    if let Some(letter) = letters.chars().find(|letter| span(*letter).is_none()) {
        let cause = format!("has the letter \"{letter}\", which is not supported");
        return match letter {
            'h' | 'K' | 'k' => fault(&cause, "Use HH, the hour from 00 to 23."),
            _ => fault(&cause, LETTERS),
        };
    }
    if has("D") && has("M") {
        fault("has D, the day of the year, with a month", JAVA)
    } else if parts.windows(3).any(is_hh24) {
        fault("has HH24", JAVA)
    } else if has("m") && !has("H") && has("ydD") {
        fault("has m, the minute, without an hour", JAVA)
    } else if letters.contains("HM") && !has("m") {
        fault("has M, the month, after the hour", JAVA)
    } else if has("w") && has("y") {
        let hint = "Write YYYYww: around New Year, a week has days of two calendar years.";
        fault("has w, the ISO week, with y, the calendar year", hint)
    } else if has_ambiguous_digits(parts) {
        let hint = "Double the letters, as in MMdd, or put text between them.";
        fault("runs numbers of varying width together", hint)
    } else {
        Ok(())
    }
}

/// Whether a run of digits has two fields of varying width: `Md` is 111 twice a year.
fn has_ambiguous_digits(parts: &[Part]) -> bool {
    let is_text = |part: &Part| matches!(part, Part::Text(_) | Part::Field('M', 3..));
    let varies = |part: &&Part| {
        use Part::Field;
        matches!(
            part,
            Field('M' | 'd' | 'w' | 'H' | 'm' | 's', 1) | Field('D', ..3)
        )
    };
    (parts.split(is_text)).any(|run| run.iter().filter(varies).count() > 1)
}

/// The longest that a field keeps its value, if it is one that is understood.
fn span(letter: char) -> Option<Micros> {
    Some(match letter {
        'y' => 366 * DAY,
        'Y' => 371 * DAY,
        'M' => 31 * DAY,
        'w' => 7 * DAY,
        'd' | 'D' => DAY,
        'H' => HOUR,
        'm' => MINUTE,
        's' => SECOND,
        _ => return None,
    })
}

fn render(part: &Part, at: DateTime<FixedOffset>) -> String {
    let (letter, width) = match *part {
        Part::Text(character) => return character.to_string(),
        Part::Field(letter, width) => (letter, width),
    };
    let year = |year: i32| year.unsigned_abs() % if width == 2 { 100 } else { u32::MAX };
    let number = match letter {
        'y' => year(at.year()),
        'Y' => year(at.iso_week().year()),
        'M' if width >= 3 => {
            let month = Month::try_from(at.month() as u8).map_or("", |month| month.name());
            let length = if width == 3 { 3 } else { month.len() };
            return month.chars().take(length).collect();
        }
        'M' => at.month(),
        'w' => at.iso_week().week(),
        'd' => at.day(),
        'D' => at.ordinal(),
        'H' => at.hour(),
        'm' => at.minute(),
        _ => at.second(),
    };
    format!("{number:0width$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suffix(pattern: &str) -> Checked<String> {
        let at = "2027-01-02T03:04:05+01:00".parse().unwrap();
        formatted(pattern, at).map(|period| period.suffix)
    }

    #[test]
    fn patterns_read_as_in_java() {
        for (pattern, expected) in [
            ("yyyyMMddHHmmss", "20270102030405"),
            ("yy-M-d", "27-1-2"),
            ("YYYY-'W'ww", "2026-W53"),
            ("yyyyDDD", "2027002"),
            ("MMM''yy 'o''clock'", "Jan'27 o'clock"),
            ("", ""),
        ] {
            assert_eq!(suffix(pattern).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_would_be_misread_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("YYYYMMDD", "has Y"),
            ("yyyyMMDD", "has D"),
            ("yyyymmdd", "has m"),
            ("yyyyMMddHH24", "has HH24"),
            ("yyyyMMddHHMM", "has M"),
            ("yyyyMMddhh", "\"h\""),
            ("yyyyww", "has w"),
            ("yyyyMd", "varying width"),
            ("yyyy'T", "quote"),
        ] {
            let refusal = suffix(pattern).unwrap_err();
            assert!(refusal.message.contains(cause), "{refusal:?}");
        }
    }
}
