//! The names whose holds a transaction has changed, in bounded memory.

/// One name, or all the names that begin with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changed {
    pub text: String,
    pub is_prefix: bool,
}

impl Changed {
    pub const EVERYTHING: Self = Self {
        text: String::new(),
        is_prefix: true,
    };

    pub fn covers(&self, name: &str) -> bool {
        self.text == name || (self.is_prefix && name.starts_with(&self.text))
    }

    /// Whether one of these names may begin with `prefix`.
    pub fn touches(&self, prefix: &str) -> bool {
        self.text.starts_with(prefix) || self.covers(prefix)
    }
}

/// A set that covers each name that was added. Once those are many, it also covers other names with
/// the same prefixes, which costs their followers a needless read.
#[derive(Clone, Debug, Default)]
pub struct ChangedNames(
    /// In order, and none covers another.
    Vec<Changed>,
);

impl ChangedNames {
    const MOST: usize = 32;

    pub fn add(&mut self, name: &str) {
        let after = self.0.partition_point(|known| *known.text <= *name);
        if self.0[..after].last().is_some_and(|it| it.covers(name)) {
            return;
        }
        let text = name.to_owned();
        let is_prefix = false;
        self.0.insert(after, Changed { text, is_prefix });
        if self.0.len() > Self::MOST {
            self.merge_closest();
        }
    }

    pub fn as_slice(&self) -> &[Changed] {
        &self.0
    }

    /// Puts the longest prefix that two entries share in place of all that begin with it.
    fn merge_closest(&mut self) {
        let shared = (self.0.windows(2)).map(|pair| common_prefix(&pair[0].text, &pair[1].text));
        let text = shared.max_by_key(|prefix| prefix.len());
        let text = text.unwrap_or_default().to_owned();
        let is_prefix = true;
        self.0.retain(|known| !known.text.starts_with(&text));
        let at = self.0.partition_point(|known| known.text < text);
        self.0.insert(at, Changed { text, is_prefix });
    }
}

fn common_prefix<'a>(one: &'a str, other: &str) -> &'a str {
    let same = one.chars().zip(other.chars()).take_while(|(a, b)| a == b);
    &one[..same.map(|(both, _)| both.len_utf8()).sum()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touches(changed: &ChangedNames, prefix: &str) -> bool {
        changed.as_slice().iter().any(|it| it.touches(prefix))
    }

    #[test]
    fn a_name_touches_its_own_prefixes_and_no_other() {
        let mut changed = ChangedNames::default();
        changed.add("shard-1");
        assert!(
            ["", "shard", "shard-1"]
                .iter()
                .all(|it| touches(&changed, it))
        );
        assert!(
            !["shard-10", "shard-2", "t"]
                .iter()
                .any(|it| touches(&changed, it))
        );
    }

    #[test]
    fn any_number_of_names_are_all_covered_by_a_few_entries() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..200 {
            let letter = |rng: &mut fastrand::Rng| ['a', 'b', 'é', 'è', '/'][rng.usize(..5)];
            let mut name = || String::from_iter((0..rng.usize(1..7)).map(|_| letter(&mut rng)));
            let names = Vec::from_iter((0..300).map(|_| name()));
            let mut changed = ChangedNames::default();
            names.iter().for_each(|name| changed.add(name));
            assert!(changed.as_slice().len() <= ChangedNames::MOST);
            let is_covered = |name: &String| changed.as_slice().iter().any(|it| it.covers(name));
            assert!(names.iter().all(is_covered));
        }
    }

    #[test]
    fn many_names_on_both_sides_of_a_prefix_do_not_touch_it() {
        let mut changed = ChangedNames::default();
        for number in 0..10_000 {
            changed.add(&format!("account/{number}"));
            changed.add(&format!("zone/{number}"));
        }
        assert!(!touches(&changed, "members/"));
        assert!(touches(&changed, "zone/77"));
    }
}
