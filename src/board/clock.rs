//! The *era* of the server, which lasts from a start, a crash recovery or a promotion to the next,
//! and its *steady* clock: the wall clock at the era's first call plus the monotonic time since.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Clock, Micros, Stamp};

use super::Board;
use crate::pg::{backend, replication, standbys, time};
use crate::settings::{FAILOVER_QUIET, RESTART_GRACE};

impl Board {
    /// The moment of a decision in this backend's database.
    pub fn clock(&self) -> Clock {
        let era = &self.header().era;
        let is_standby = !self.open_era();
        // In this order, the table never seems to have opened after the present moment.
        let table_opened = self.opened();
        let now = self.now();
        let era_opened = era.opened.load(SeqCst);
        let promotion = self.failover().promotion();
        let paused = promotion.filter(|promotion| promotion.pause > 0);
        Clock {
            now,
            started: time::server_started().min(era_opened),
            opened: table_opened.map_or(now.steady, |opened| opened.max(era_opened)),
            promoted: promotion.map(|promotion| promotion.at),
            grace: RESTART_GRACE.duration(),
            quiet: paused.map_or(0, |it| {
                FAILOVER_QUIET.duration_unless_auto().unwrap_or(it.pause)
            }),
            ended_quiet: self.failover().ended_after.load(SeqCst),
            is_standby,
        }
    }

    /// Until the era has opened, the steady clock is the wall clock.
    pub fn now(&self) -> Stamp {
        let era = &self.header().era;
        let id = era.id.load(SeqCst);
        // In this order, a lease never ends before the moment that its holder is told.
        let wall = time::wall();
        let monotonic = time::monotonic();
        let elapsed = monotonic - era.monotonic_when_opened.load(SeqCst);
        Stamp {
            era: id,
            steady: if id == 0 {
                wall
            } else {
                era.opened.load(SeqCst) + elapsed
            },
            wall,
        }
    }

    /// When the server may last have been promoted, going by its files.
    pub fn promoted(&self) -> Option<Micros> {
        Some(self.header().era.promoted.load(SeqCst)).filter(|promoted| *promoted != 0)
    }

    pub(super) fn is_era_open(&self) -> bool {
        self.header().era.id.load(SeqCst) != 0
    }

    /// Opens the era unless it is open. Answers false on a standby, which has none.
    pub(super) fn open_era(&self) -> bool {
        if self.is_era_open() || backend::is_standby() {
            return self.is_era_open();
        }
        let id = backend::random() as i64 | 1;
        let promoted = standbys::promoted();
        if replication::has_synchronous_standby() {
            // The last era may have ended while a commit was waiting for the standby.
            let end = replication::end_of_earlier_eras();
            self.marks().unconfirmed_wal.fetch_max(end, SeqCst);
        }
        let era = &self.header().era;
        let _only_one = self.segment.write();
        if !self.is_era_open() {
            let wall = time::wall();
            let monotonic = time::monotonic();
            era.opened.store(wall, SeqCst);
            era.monotonic_when_opened.store(monotonic, SeqCst);
            (era.promoted).store(promoted.map_or(0, |at| at.min(wall)), SeqCst);
            era.id.store(id, SeqCst);
        }
        true
    }
}
