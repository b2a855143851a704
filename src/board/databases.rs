//! When each database's lock table last opened for calls.
//!
//! Holders cannot renew while the table is locked, rewritten, restored or updated. That is an
//! outage of one database, and its end starts the same grace as a restart of the server.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Micros, Pid};

use super::Board;
use super::failover::Failover;
use super::layout::{Database, Slot};
use crate::pg::backend;
use crate::pg::mutex::{Mutex, Subject};

/// A call's wait for a table. The outage lasts until the last of these is dropped.
pub struct Outage<'a>(&'a Board);

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.end_outage();
    }
}

impl Board {
    /// Finds or makes the entry of this backend's database. The caller has the board's lock.
    pub(super) fn enter_database(&self, slots: &[Slot]) -> usize {
        let all = &self.header().databases.all;
        let position =
            |wanted: &dyn Fn(u32) -> bool| all.iter().position(|it| wanted(it.oid.load(SeqCst)));
        position(&|oid| oid == backend::database()).unwrap_or_else(|| {
            let unused = || position(&|oid| slots.iter().all(|slot| slot.database != oid));
            let index = position(&|oid| oid == 0).or_else(unused);
            let index = index.expect("fewer databases than that are in use at once");
            all[index].oid.store(backend::database(), SeqCst);
            all[index].table_file.store(0, SeqCst);
            index
        })
    }

    fn database(&self) -> &Database {
        &self.header().databases.all[self.database]
    }

    pub fn failover(&self) -> &Failover {
        &self.database().failover
    }

    /// For a call that has opened the lock table. If that is not the file that earlier calls used,
    /// the table has been rewritten, created or updated to this version since, and so opens now.
    ///
    /// The transaction that did so may make calls itself, while it still `shuts_others_out`. Those
    /// note the file's complement, so the table opens once more at the first call after the commit.
    /// `load_failover` runs under the mutex of failover, before any call can decide.
    pub fn note_table_file(
        &self,
        file: u32,
        shuts_others_out: impl FnOnce() -> bool,
        load_failover: fn(),
    ) {
        let noted = self.database().table_file.load(SeqCst);
        if noted == file {
            return;
        }
        let file = if shuts_others_out() { !file } else { file };
        let _alone = Mutex::lock(Subject::Failover);
        if self.database().table_file.load(SeqCst) != file && self.open_era() {
            load_failover();
            self.reopen();
            self.database().table_file.store(file, SeqCst);
        }
    }

    /// For a call that has been refused because a table was changed. Holders may be unable to renew
    /// until that is undone, so the table opens again at the next call that gets through.
    pub fn note_refusal(&self) {
        self.database().table_file.store(0, SeqCst);
    }

    /// Starts the grace of an outage now.
    pub fn reopen(&self) {
        self.database().opened.fetch_max(self.now().steady, SeqCst);
    }

    /// When the table last opened, or none while calls are waiting for it.
    pub(super) fn opened(&self) -> Option<Micros> {
        let database = self.database();
        (database.blocked_calls.load(SeqCst) == 0).then(|| database.opened.load(SeqCst))
    }

    /// For a wait for the table with this OID.
    pub fn begin_outage(&self, table: u32) -> Outage<'_> {
        self.atomics(self.slot).awaited_table.store(table, SeqCst);
        self.database().blocked_calls.fetch_add(1, SeqCst);
        Outage(self)
    }

    pub(super) fn end_outage(&self) {
        let awaited = self.atomics(self.slot).awaited_table.swap(0, SeqCst);
        if awaited != 0 {
            if self.is_era_open() {
                self.reopen();
            }
            self.database().blocked_calls.fetch_sub(1, SeqCst);
        }
    }

    /// The backends of this database that wait for a table, each with that table's OID.
    pub fn calls_awaiting_tables(&self) -> Vec<(Pid, u32)> {
        if self.opened().is_some() {
            return Vec::new();
        }
        let slots = self.segment.read();
        let awaited = |index: usize| {
            let table = self.atomics(index).awaited_table.load(SeqCst);
            (table != 0 && slots[index].database == backend::database())
                .then(|| (slots[index].process.pid(), table))
        };
        (0..self.slots_used()).filter_map(awaited).collect()
    }
}
