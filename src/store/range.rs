//! Finding the locks in a range of names, at a cost that does not depend on the rest of the table.
//! No mutex is held, so what is found only tells which locks are worth reading under theirs.

use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::{Entry, Lane, NameRange};

use super::{Store, entries};
use crate::pg::backend;
use crate::pg::scan::{Key, View};

/// Past this many rows of one name, it is cheaper to search the index again for the next name.
const ROWS_PER_NAME: usize = 8;
/// The names are read in batches, which double from the first size to the last.
const FIRST_BATCH: usize = 16;
const LARGEST_BATCH: usize = 512;
/// The most rows of one node that are sorted in memory.
const MOST_ROWS_OF_NODE: usize = 10_000;

/// A name and its first few rows, among them tuples that are uncommitted or were replaced lately.
pub struct Glimpse {
    pub name: Rc<str>,
    rows: Vec<Entry>,
}

impl Glimpse {
    /// False only if the name had no such row when it was glimpsed.
    pub fn may_have(&self, is_wanted: impl Fn(&Entry) -> bool) -> bool {
        self.rows.len() == ROWS_PER_NAME || self.rows.iter().any(is_wanted)
    }
}

impl Store {
    /// The names in the range that have, or lately had, any row, in order.
    pub fn glimpses(&self, range: &NameRange) -> impl Iterator<Item = Glimpse> + use<'_> {
        let mut rest = range.clone();
        let mut count = FIRST_BATCH;
        let batches = std::iter::from_fn(move || {
            backend::check_for_interrupts();
            let batch = self.first_glimpses(&rest, count);
            rest = rest.after(&batch.last()?.name);
            count = LARGEST_BATCH.min(2 * count);
            Some(batch)
        });
        batches.flatten()
    }

    /// At most `count` glimpses, and none only if the range is empty.
    fn first_glimpses(&self, range: &NameRange, count: usize) -> Vec<Glimpse> {
        let mut keys = vec![Key::AtLeast(0, (*range.from).into())];
        keys.extend(range.to.as_deref().map(|to| Key::Below(0, to.into())));
        let mut found = Vec::<Glimpse>::new();
        let rows = (self.table).search(&entries::BY_NAME, &keys, View::Recent, entries::named);
        for (name, row) in rows {
            if let Some(last) = found.last_mut().filter(|last| last.name == name) {
                last.rows.push(row);
                if last.rows.len() == ROWS_PER_NAME {
                    break;
                }
            } else if found.len() == count {
                break;
            } else {
                let rows = vec![row];
                found.push(Glimpse { name, rows });
            }
        }
        found
    }

    /// The glimpsed lock's exclusive hold as it is now, if that is one of the glimpsed tuples. A
    /// deferred renewal may have given it a later stamp than its row shows.
    pub fn exclusive_hold(&self, glimpse: &Glimpse) -> Option<Entry> {
        let holds = glimpse.rows.iter();
        let mut holds = holds.filter(|row| row.is_hold() && row.lane == Lane::Exclusive);
        holds.find_map(|hold| self.fetch(hold.id))
    }

    /// The names in the range that the node may hold. None if the range is the quicker to read, if
    /// the node has too many rows, and on a standby, which cannot search by node.
    pub fn names_held_by(&self, node: &str, range: &NameRange) -> Option<BTreeSet<Rc<str>>> {
        if backend::is_standby() {
            return None;
        }
        let mut names = BTreeSet::new();
        let mut in_range = self.glimpses(range).take(MOST_ROWS_OF_NODE);
        for (name, row) in self.rows_of(node, View::Recent) {
            in_range.next()?;
            if row.is_hold() && range.contains(&name) {
                names.insert(name);
            }
        }
        Some(names)
    }
}
