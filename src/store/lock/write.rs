//! Writing one lock's rows, and keeping its bookmark true.

use beehive_rules::{Change, Entry, Lane, Notes, RowId};

use super::StoredLock;
use crate::board;
use crate::store::entries::{self, Remarks};

impl StoredLock<'_> {
    /// Writes one change to the table. `remarks` are the call's.
    pub fn write(&self, change: &Change, remarks: &Remarks) {
        let table = &self.store.table;
        match change {
            Change::Insert(new) => {
                let is_lone = self.has_only(None);
                self.note_company();
                let notes = if new.is_claim() {
                    Notes::Fresh
                } else {
                    Notes::Cleared
                };
                let id = table.insert(|columns| {
                    entries::fill(columns, self.name, (None, new), notes, remarks);
                });
                if new.lane == Lane::Sole {
                    self.bookmark(new, table.locate(id), is_lone);
                }
            }
            Change::Update { old, new, notes } => {
                let location = table.update(old.id, |columns| {
                    entries::fill(columns, self.name, (Some(old), new), *notes, remarks);
                });
                if new.lane == Lane::Sole {
                    self.bookmark(new, location, self.has_only(Some(old.id)));
                }
            }
            Change::Delete(old) => table.delete(old.id),
            Change::Discard(old) => {
                if !old.is_free {
                    table.raise_flag(old.id);
                }
                table.delete(old.id);
            }
            Change::Log(..) => {}
        }
    }

    /// The lock is getting another row, or has got one from elsewhere.
    pub fn note_company(&self) {
        self.has_inserted.set(true);
        board::get().note_company(self.key);
    }

    /// Whether the lock is known to have no row but this one, or with none, no row at all.
    fn has_only(&self, row: Option<RowId>) -> bool {
        let is_it = |other: &Entry| Some(other.id) == row;
        !self.has_inserted.get()
            && match (self.searched.get(), self.recalled.get()) {
                (Some(rows), _) => rows.iter().all(is_it),
                (None, Some(Some((other, is_lone)))) => *is_lone && is_it(other),
                (None, _) => false,
            }
    }
}
