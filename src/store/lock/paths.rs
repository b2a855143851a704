//! Reading a lock's stored limit, its intents, and the locks that those point to.

use beehive_rules::{Entry, Lane, Lock, capacity, intent};

use super::{StoredLock, consistently, in_lane};
use crate::board;
use crate::pg::scan::Key;

impl StoredLock<'_> {
    /// A plain walk over the lane could pass the new limit just before it commits and the old one
    /// just after, and so find neither in force.
    pub(super) fn read_limit(&self) -> Option<i32> {
        if self.first_rows().1 > Lane::Limit {
            return capacity::in_force(self.lane(Lane::Limit));
        }
        let keys = [Key::Equal(0, self.name.into()), in_lane(Lane::Limit)];
        capacity::in_force(consistently(|| self.search(&keys).collect()).into_iter())
    }

    /// A lock above or below this one, without its mutex.
    pub(super) fn peek_at<'b>(&'b self, name: &'b str) -> StoredLock<'b> {
        let other = StoredLock::new(self.store, name, board::key_of(name), None);
        other.view.set(self.view.get());
        other
    }

    /// This lock's intent for a claim below it. Like [`Self::batch`], it must be the first read.
    pub fn intent_for(&self, claim: &Entry) -> Vec<Entry> {
        let (lane, place) = intent::address(claim);
        let mut rows = self.batch(lane, Some(place - 1), 1);
        rows.retain(|row| row.path == claim.path);
        rows
    }
}
