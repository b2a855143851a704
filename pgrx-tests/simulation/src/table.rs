//! The lock table in memory, with tuples, savepoints and a log as PostgreSQL has them.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use beehive_rules::jobs::{Declaration, Record, Sightings};
use beehive_rules::liveness::expiry;
use beehive_rules::{Change, Clock, Entry, Lane, RowId, Stamp, Xid, encoding};

/// How many commits an asynchronous standby may lag behind.
const LONGEST_LAG: usize = 6;

/// An open transaction, and how many savepoints it had when it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writer {
    pub xid: Xid,
    pub savepoints: usize,
}

#[derive(Clone, Debug)]
pub struct Tuple {
    /// The lock's name, or the node's for a heartbeat.
    pub name: Rc<str>,
    pub entry: Entry,
    /// Set if the row is one of a job's history. `entry` then has only its address.
    pub record: Option<Rc<Record>>,
    /// Likewise for a job's declaration.
    pub declaration: Option<Rc<Declaration>>,
    pub inserter: Option<Writer>,
    pub deleter: Option<Writer>,
    /// If the row was last renewed in place: the stamp that logical decoding saw last.
    decoded_stamp: Option<Stamp>,
}

impl Tuple {
    fn key(&self) -> (&str, Lane, i64) {
        (&self.name, self.entry.lane, self.entry.place)
    }
}

/// Leaves out the address, so that the model takes tables that differ only in that for one state.
impl Hash for Tuple {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let entry = Entry {
            id: RowId::default(),
            ..self.entry.clone()
        };
        (
            &self.name,
            entry,
            &self.record,
            &self.declaration,
            self.inserter,
            self.deleter,
            self.decoded_stamp,
        )
            .hash(state);
    }
}

#[derive(Clone, Default, Hash)]
pub struct Table {
    /// In the order of name, lane and place.
    tuples: Vec<Tuple>,
    /// The committed rows before each of the latest commits, oldest first.
    log: Vec<Rc<[Tuple]>>,
    /// How many of those commits are not on disk yet.
    unflushed: usize,
}

impl Table {
    pub fn tuples(&self) -> &[Tuple] {
        &self.tuples
    }

    /// The tuples filed under one name, in these lanes.
    pub fn range(&self, name: &str, first: Lane, last: Lane) -> &[Tuple] {
        let start = (self.tuples).partition_point(|row| row.key() < (name, first, i64::MIN));
        let end = (self.tuples).partition_point(|row| row.key() <= (name, last, i64::MAX));
        &self.tuples[start..end]
    }

    /// What would be left of a lock if every open transaction rolled back.
    pub fn committed(&self, name: &str) -> impl Iterator<Item = &Entry> + Clone {
        let tuples = self.range(name, Lane::Exclusive, Lane::Loss).iter();
        (tuples.filter(|row| row.inserter.is_none())).map(|row| &row.entry)
    }

    /// `is_in_place` is for a plain renewal. Until its transaction ends it looks like any update.
    pub fn write(&mut self, name: &str, writer: Writer, changes: &[Change], is_in_place: bool) {
        let addresses = self.tuples.iter().map(|row| row.entry.id.address);
        let mut address = addresses.max().unwrap_or(0);
        for change in changes {
            let mut decoded_stamp = None;
            if let Some(old) = change.removed() {
                let found = self.tuples.iter_mut().find(|row| row.entry.id == old.id);
                let row = found.expect("a change is to a row that exists");
                assert!(row.deleter.is_none(), "a row is deleted twice: {change:?}");
                row.deleter = Some(writer);
                decoded_stamp = is_in_place.then(|| row.decoded_stamp.unwrap_or(old.stamp));
                if let Change::Discard(_) = change {
                    row.entry.kind = encoding::kind(old.lane, true, old.place, false);
                }
            }
            if let Some(new) = change.written() {
                address += 1;
                let mut entry = as_stored(new);
                entry.id.address = address;
                let new = Tuple {
                    name: name.into(),
                    entry,
                    record: None,
                    declaration: None,
                    inserter: Some(writer),
                    deleter: None,
                    decoded_stamp,
                };
                let position = self.tuples.partition_point(|row| row.key() <= new.key());
                self.tuples.insert(position, new);
            }
        }
    }

    /// Deletes the `old` tuple of a record, and inserts the `new` after the name's other rows.
    pub fn write_record(
        &mut self,
        name: &str,
        by: Writer,
        old: Option<RowId>,
        new: Option<Record>,
    ) {
        let id = RowId::default();
        if let Some(row) = self.replace(name, by, old, new.is_some()) {
            row.record = new.map(|new| {
                Rc::new(Record {
                    id,
                    error: None,
                    ..new
                })
            });
        }
    }

    /// As [`Self::write_record`].
    pub fn write_declaration(
        &mut self,
        name: &str,
        by: Writer,
        old: Option<RowId>,
        new: Option<Declaration>,
    ) {
        let id = RowId::default();
        if let Some(row) = self.replace(name, by, old, new.is_some()) {
            row.declaration = new.map(|new| Rc::new(Declaration { id, ..new }));
        }
    }

    pub fn overwrite_sightings(&mut self, id: RowId, seen: Sightings) {
        let row = self.tuples.iter_mut().find(|row| row.entry.id == id);
        let declaration = row.and_then(|row| row.declaration.as_mut());
        Rc::make_mut(declaration.expect("a declaration that exists")).seen = seen;
    }

    fn replace(
        &mut self,
        name: &str,
        by: Writer,
        old: Option<RowId>,
        has_new: bool,
    ) -> Option<&mut Tuple> {
        if let Some(row) = self.tuples.iter_mut().find(|row| Some(row.entry.id) == old) {
            assert!(row.deleter.is_none(), "a row is deleted twice: {row:?}");
            row.deleter = Some(by);
        }
        if !has_new {
            return None;
        }
        self.write(name, by, &[Change::Insert(Entry::default())], false);
        self.tuples.iter_mut().rfind(|row| *row.name == *name)
    }

    /// What the store does in place when it meets a `keep_alive` hold of an earlier era.
    pub fn drop_earlier_keepers(&mut self, name: &str, clock: &Clock) {
        for row in self.tuples.iter_mut().filter(|row| *row.name == *name) {
            if let Some(hold) = expiry::without_earlier_keeper(clock, &row.entry) {
                row.entry = hold;
            }
        }
    }

    /// Replaces the table by a copy from logical decoding, with no transaction open. Answers whether
    /// the copy lacks any renewal.
    pub fn replace_by_copy(&mut self) -> bool {
        let mut lacks_any = false;
        for row in &mut self.tuples {
            if let Some(stamp) = row.decoded_stamp.take() {
                row.entry.stamp = stamp;
                lacks_any = true;
            }
        }
        lacks_any
    }

    pub fn has_writes_of(&self, xid: Xid) -> bool {
        let mut writers = self
            .tuples
            .iter()
            .flat_map(|row| [row.inserter, row.deleter]);
        writers.any(|writer| writer.is_some_and(|writer| writer.xid == xid))
    }

    pub fn committed_rows(&self) -> Rc<[Tuple]> {
        let rows = self.tuples.iter().filter(|row| row.inserter.is_none());
        let undeleted = |row: &Tuple| Tuple {
            deleter: None,
            ..row.clone()
        };
        rows.map(undeleted).collect()
    }

    /// A table that has these rows on disk.
    pub fn of(rows: &[Tuple]) -> Self {
        Self {
            tuples: rows.to_vec(),
            ..Self::default()
        }
    }

    /// The commit is not on disk until [`Self::flush`].
    pub fn commit(&mut self, xid: Xid) {
        self.log.push(self.committed_rows());
        self.unflushed += 1;

        (self.tuples).retain(|row| row.deleter.is_none_or(|by| by.xid != xid));
        for row in &mut self.tuples {
            row.inserter.take_if(|by| by.xid == xid);
        }
    }

    /// Undoes what the transaction wrote while it had at least this many savepoints.
    pub fn roll_back(&mut self, xid: Xid, savepoints: usize) {
        let is_undone = |by: Writer| by.xid == xid && by.savepoints >= savepoints;
        (self.tuples).retain(|row| !row.inserter.is_some_and(is_undone));
        for row in &mut self.tuples {
            row.deleter.take_if(|by| is_undone(*by));
        }
    }

    pub fn flush(&mut self, has_lagging_standby: bool) {
        let lag = if has_lagging_standby { LONGEST_LAG } else { 0 };
        self.log.drain(..self.log.len().saturating_sub(lag));
        self.unflushed = 0;
    }

    pub fn unflushed_commits(&self) -> usize {
        self.unflushed
    }

    /// Goes back by up to this many commits, with no transaction open. Answers whether any is lost.
    pub fn lose_commits(&mut self, count: usize) -> bool {
        let count = count.min(self.log.len());
        if count > 0 {
            self.tuples = self.log[self.log.len() - count].to_vec();
        }
        self.flush(false);
        count > 0
    }
}

/// The row after a trip through the table's columns, which must not change it.
fn as_stored(row: &Entry) -> Entry {
    let has_recall =
        row.recall.is_some() || row.job.as_ref().is_some_and(|job| job.timeout.is_some());
    assert_eq!(
        encoding::kind(row.lane, row.is_free(), row.place, has_recall),
        row.kind
    );
    if let Some(job) = &row.job {
        assert_eq!(
            encoding::job_kind(job.is_permanent(), job.retention()),
            job.kind
        );
        assert_eq!(
            encoding::job_state(encoding::lease(row), job.finished_at()),
            job.state
        );
    }
    row.clone()
}
