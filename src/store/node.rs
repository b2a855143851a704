//! Finding one node's rows, whatever their locks. No mutex is held, so a caller that wants to
//! change a row takes its lock's mutex and reads it again.

use beehive_rules::{Entry, Lane};

use super::{Named, Store, entries};
use crate::pg::scan::{Key, View};

/// How many rows a [`NodeCursor`] reads at a time.
const BATCH: usize = 10_000;

/// How far a walk over a node's rows has got. The table may be closed between its steps.
pub struct NodeCursor<'a> {
    node: &'a str,
    /// The rows that are left to read: first all but the notices, and then those.
    parts: &'static [Lane],
    after: Option<i64>,
}

impl<'a> NodeCursor<'a> {
    pub fn new(node: &'a str) -> Self {
        Self {
            node,
            parts: &[Lane::Exclusive, Lane::Loss],
            after: None,
        }
    }

    /// The node's next rows for which `wanted` holds, with tuples that were replaced lately, or
    /// none after the last. A batch may be empty.
    pub fn next(&mut self, store: &Store, wanted: impl Fn(&Entry) -> bool) -> Option<Vec<Named>> {
        let (&lane, later_parts) = self.parts.split_first()?;
        let mut batch = Vec::new();
        let mut last = self.after;
        for (read, (key, named)) in store
            .by_node(self.node, lane, self.after, View::Recent)
            .enumerate()
        {
            // A batch ends only between two keys, since the next one begins after a key.
            if read >= BATCH && last != Some(key) {
                self.after = last;
                return Some(batch);
            }
            last = Some(key);
            batch.extend(Some(named).filter(|(_, row)| wanted(row)));
        }
        (self.parts, self.after) = (later_parts, None);
        Some(batch)
    }
}

impl Store {
    /// The node's rows, other than its notices.
    pub fn rows_of(&self, node: &str, view: View) -> impl Iterator<Item = Named> {
        (self.by_node(node, Lane::Exclusive, None, view)).map(|(_, named)| named)
    }

    /// The node's notices of loss and their waivers, committed or not.
    pub fn losses_of(&self, node: &str) -> impl Iterator<Item = Named> {
        let rows = self.by_node(node, Lane::Loss, None, View::Dirty);
        (rows.map(|(_, named)| named)).filter(|(_, row)| !row.is_free())
    }

    /// The node's rows that have the same key as those in `lane`, in the order of their holder keys.
    fn by_node(
        &self,
        node: &str,
        lane: Lane,
        after: Option<i64>,
        view: View,
    ) -> impl Iterator<Item = (i64, Named)> {
        let mut keys = vec![Key::Equal(0, entries::node_key(node, lane).into())];
        keys.extend(after.map(|key| Key::Above(1, key.into())));
        let rows = (self.table).search(&entries::BY_NODE, &keys, view, entries::keyed);
        rows.filter(move |(_, (_, row))| {
            *row.holder.node == *node && (row.lane == Lane::Loss) == (lane == Lane::Loss)
        })
    }
}
