//! Writing one lock's rows, and keeping its bookmark on its exclusive hold.

use beehive_rules::{Annotations, Change, Entry, Lane};

use super::StoredLock;
use crate::board;
use crate::pg::page::Location;
use crate::store::entries::{self, Annotation};

impl StoredLock<'_> {
    /// Writes one change to the table. `annotation` is the call's.
    pub fn write(&self, change: &Change, annotation: &Annotation) {
        let table = &self.store.table;
        match change {
            Change::Insert(new) => {
                let source = match new.is_stake() {
                    true => Annotations::Replace,
                    false => Annotations::Clear,
                };
                let id = table.insert(|columns| {
                    entries::fill(columns, self.name, (None, new), source, annotation);
                });
                self.move_bookmark(new, || table.locate(id));
            }
            Change::Update {
                old,
                new,
                annotations,
            } => {
                let location = table.update(old.id, |columns| {
                    entries::fill(
                        columns,
                        self.name,
                        (Some(old), new),
                        *annotations,
                        annotation,
                    );
                });
                self.move_bookmark(new, || location);
            }
            Change::Delete(old) => table.delete(old.id),
            Change::Discard(old) => {
                if !old.is_free() {
                    table.overwrite(old.id, &entries::freed());
                }
                table.delete(old.id);
            }
            Change::Log(..) => {}
        }
    }

    fn move_bookmark(&self, written: &Entry, location: impl FnOnce() -> Location) {
        match written.lane {
            Lane::Exclusive if written.is_hold() => board::get().set_bookmark(self.key, location()),
            Lane::Exclusive => board::get().clear_bookmark(self.key),
            _ => {}
        }
    }
}
