//! What one follower remembers of the locks under its prefix, in bounded memory.

use std::rc::Rc;

use super::{Changed, Reading};
use crate::NameRange;
use crate::time::Micros;

/// A follower's range of names, cut into *spans* with a [`Reading`] each. After a change or an
/// expiry the follower reads one span again, which is about a thousandth of the range.
#[derive(Debug)]
pub struct Summary {
    /// Each ends where the next begins. There is at least one.
    spans: Vec<Span>,
    end: Option<Rc<str>>,
    names_per_span: usize,
    names_in_last: usize,
}

#[derive(Clone, Debug)]
struct Span {
    from: Rc<str>,
    reading: Reading,
}

impl Summary {
    const MOST_SPANS: usize = 1024;

    /// A summary that is to be filled by [`Self::push`].
    pub fn new(range: &NameRange) -> Self {
        let from = range.from.clone();
        let reading = Reading::NOTHING;
        Self {
            spans: vec![Span { from, reading }],
            end: range.to.clone(),
            names_per_span: 1,
            names_in_last: 0,
        }
    }

    /// Adds a lock whose name is after all that were added before.
    pub fn push(&mut self, name: &Rc<str>, reading: Reading) {
        match self.spans.last_mut() {
            Some(last) if self.names_in_last < self.names_per_span => {
                last.reading = last.reading + reading;
                self.names_in_last += 1;
            }
            _ => {
                if self.spans.len() == Self::MOST_SPANS {
                    self.join_pairs();
                }
                let from = name.clone();
                self.spans.push(Span { from, reading });
                self.names_in_last = 1;
            }
        }
    }

    fn join_pairs(&mut self) {
        let join = |pair: &[Span]| Span {
            from: pair[0].from.clone(),
            reading: pair.iter().map(|span| span.reading).sum(),
        };
        self.spans = self.spans.chunks(2).map(join).collect();
        self.names_per_span *= 2;
    }

    /// Has [`Self::refresh`] read the spans that these names are in.
    pub fn invalidate(&mut self, changed: &Changed) {
        let next = (self.spans).partition_point(|span| *span.from <= *changed.text);
        let covered = self.spans[next..].iter();
        let covered = covered.take_while(|it| changed.covers(&it.from)).count();
        for span in &mut self.spans[next.saturating_sub(1)..next + covered] {
            span.reading.good_until = Micros::MIN;
        }
    }

    /// Reads each span again that has been invalidated, or has a hold that may have expired by `now`.
    pub fn refresh(&mut self, now: Micros, mut read: impl FnMut(&NameRange) -> Reading) {
        for at in 0..self.spans.len() {
            if self.spans[at].reading.good_until <= now {
                let next = self.spans.get(at + 1).map(|next| &next.from);
                let from = self.spans[at].from.clone();
                let to = next.or(self.end.as_ref());
                let to = to.cloned();
                self.spans[at].reading = read(&NameRange { from, to });
            }
        }
    }

    /// The reading of the whole range.
    pub fn total(&self) -> Reading {
        self.spans.iter().map(|span| span.reading).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::inspection::follow::ChangedNames;
    use crate::time::NEVER;

    /// Locks by name, and how many of them have been read.
    #[derive(Default)]
    struct Table(BTreeMap<Rc<str>, Reading>, usize);

    impl Table {
        fn set(&mut self, name: &str, digest: u64, good_until: Micros) {
            self.0.insert(name.into(), Reading { digest, good_until });
        }

        fn read(&mut self, range: &NameRange) -> Reading {
            let rest = self.0.range(range.from.clone()..);
            let within = rest.take_while(|(name, _)| range.contains(name));
            within.inspect(|_| self.1 += 1).map(|(_, it)| *it).sum()
        }

        fn summary(&self, range: &NameRange) -> Summary {
            let mut summary = Summary::new(range);
            let within = self.0.iter().filter(|(name, _)| range.contains(name));
            within.for_each(|(name, reading)| summary.push(name, *reading));
            summary
        }
    }

    fn numbered(count: u64) -> (Table, NameRange) {
        let mut table = Table::default();
        (0..count).for_each(|number| table.set(&format!("m/{number}"), number, NEVER));
        (table, NameRange::under("m/", char::MAX))
    }

    #[test]
    fn reading_only_what_changed_gives_the_total_of_a_whole_read() {
        let mut rng = fastrand::Rng::with_seed(16);
        for count in [0, 1, 2, 1023, 1024, 1025, 3000] {
            let (mut table, range) = numbered(count);
            let mut summary = table.summary(&range);
            for _ in 0..60 {
                let mut changed = ChangedNames::default();
                for _ in 0..[1, 3, 100][rng.usize(..3)] {
                    let name = format!("{}{}", ["a", "m/", "m0"][rng.usize(..3)], rng.u16(..4000));
                    table.set(&name, rng.u64(..), NEVER);
                    changed.add(&name);
                }
                let own = changed.as_slice().iter().filter(|it| it.touches("m/"));
                own.for_each(|it| summary.invalidate(it));
                summary.refresh(0, |span| table.read(span));
                assert_eq!(summary.total(), table.read(&range));
            }
        }
    }

    #[test]
    fn an_expiry_among_many_locks_reads_few_of_them_and_only_once_it_is_due() {
        let (mut table, range) = numbered(100_000);
        table.set("m/777", 777, 50);
        let mut summary = table.summary(&range);
        assert!(summary.spans.len() <= Summary::MOST_SPANS);
        assert_eq!(summary.total().good_until(), 50);

        table.set("m/777", 0, NEVER);
        summary.refresh(49, |span| table.read(span));
        assert_eq!(table.1, 0);
        summary.refresh(50, |span| table.read(span));
        assert_eq!(table.1, 128);
        assert_eq!(summary.total(), table.read(&range));
    }
}
