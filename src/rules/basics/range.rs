//! Ranges of lock names, in byte order.

use std::rc::Rc;

/// The names from `from`, up to but not including `to`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameRange {
    pub from: Rc<str>,
    /// None if the range has no end.
    pub to: Option<Rc<str>>,
}

impl NameRange {
    /// The names that begin with `prefix`. No name has a character above `greatest`.
    pub fn under(prefix: &str, greatest: char) -> Self {
        let mut stem = prefix.trim_end_matches(greatest).chars();
        let next = stem.next_back().and_then(|last| (last..=greatest).nth(1));
        Self {
            from: prefix.into(),
            to: next.map(|next| format!("{}{next}", stem.as_str()).into()),
        }
    }

    /// The part of this range that comes after `name`.
    pub fn after(&self, name: &str) -> Self {
        // No name has a zero byte, so there is none between these two.
        let next = Rc::from(format!("{name}\u{1}"));
        Self {
            from: self.from.clone().max(next),
            to: self.to.clone(),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        *self.from <= *name && self.to.as_deref().is_none_or(|to| name < to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of up to three of these characters.
    fn texts(alphabet: &[char]) -> Vec<String> {
        let mut texts = vec![String::new()];
        for _ in 0..3 {
            let longer = |text| alphabet.iter().map(move |last| format!("{text}{last}"));
            texts = texts.iter().flat_map(longer).collect();
            texts.extend([String::new()]);
        }
        texts
    }

    #[test]
    fn a_prefix_covers_exactly_the_names_that_begin_with_it() {
        let unicode = ['\u{1}', 'a', 'b', '\u{d7ff}', '\u{e000}', char::MAX];
        let bytes = ['\u{1}', 'a', '\u{7f}', '\u{80}', '\u{fe}', '\u{ff}'];
        for alphabet in [unicode, bytes] {
            let texts = texts(&alphabet);
            for prefix in &texts {
                let range = NameRange::under(prefix, alphabet[5]);
                for name in &texts {
                    let is_under = name.starts_with(prefix.as_str());
                    assert_eq!(range.contains(name), is_under, "{prefix:?} {name:?}");
                }
            }
        }
    }

    #[test]
    fn what_comes_after_a_name_skips_only_that_name_and_earlier_ones() {
        let texts = texts(&['\u{1}', 'a', 'b']);
        let range = NameRange::under("a", char::MAX);
        for last in &texts {
            for name in &texts {
                let expected = name > last && name.starts_with('a');
                assert_eq!(range.after(last).contains(name), expected);
            }
        }
    }
}
