//! The *run* of the server, which lasts from a start, a crash recovery or a promotion to the next,
//! and its *steady* clock: the wall clock at the run's first call plus the monotonic time since.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Clock, Micros, Stamp};

use super::Board;
use crate::pg::shared::shareable;
use crate::pg::{backend, replication, standbys, time};
use crate::settings::{FAILOVER_QUIET, RESTART_GRACE};

shareable! {
    /// It is set once, by the first call after the server has opened for writes.
    pub(super) struct Run {
        /// Odd and random, so that no other run on any host has it. It is set last.
        id: AtomicI64,
        opened: AtomicI64,
        monotonic_when_opened: AtomicI64,
        /// Zero if the server has never been a standby.
        promoted: AtomicI64,
    }
}

impl Board {
    /// The moment of a decision in this backend's database.
    pub fn clock(&self) -> Clock {
        let (run, is_standby) = (&self.header().run, !self.open_run());
        // In this order, the table never seems to have opened after the present moment.
        let (table_opened, now) = (self.opened(), self.now());
        let run_opened = run.opened.load(SeqCst);
        let promotion = self.failover().promotion();
        let paused = promotion.filter(|promotion| promotion.pause > 0);
        Clock {
            now,
            started: time::server_started().min(run_opened),
            opened: table_opened.map_or(now.steady, |opened| opened.max(run_opened)),
            promoted: promotion.map(|promotion| promotion.at),
            grace: RESTART_GRACE.duration(),
            quiet: paused.map_or(0, |it| {
                FAILOVER_QUIET.duration_unless_auto().unwrap_or(it.pause)
            }),
            is_standby,
        }
    }

    /// Until the run has opened, the steady clock is the wall clock.
    pub fn now(&self) -> Stamp {
        let run = &self.header().run;
        let id = run.id.load(SeqCst);
        // In this order, a lease never ends before the moment that its holder is told.
        let (wall, monotonic) = (time::wall(), time::monotonic());
        let elapsed = monotonic - run.monotonic_when_opened.load(SeqCst);
        Stamp {
            run: id,
            steady: if id == 0 {
                wall
            } else {
                run.opened.load(SeqCst) + elapsed
            },
            wall,
        }
    }

    /// When the server may last have been promoted, going by its files.
    pub fn promoted(&self) -> Option<Micros> {
        Some(self.header().run.promoted.load(SeqCst)).filter(|promoted| *promoted != 0)
    }

    pub(super) fn is_run_open(&self) -> bool {
        self.header().run.id.load(SeqCst) != 0
    }

    /// Opens the run unless it is open. Answers false on a standby, which has none.
    pub(super) fn open_run(&self) -> bool {
        if self.is_run_open() || backend::is_standby() {
            return self.is_run_open();
        }
        let (id, promoted) = (backend::random() as i64 | 1, standbys::promoted());
        if replication::has_synchronous_standby() {
            // The last run may have ended while a commit was waiting for the standby.
            let end = replication::end_of_earlier_runs();
            self.marks().unconfirmed_wal.fetch_max(end, SeqCst);
        }
        let run = &self.header().run;
        let _only_one = self.segment.write();
        if !self.is_run_open() {
            let (wall, monotonic) = (time::wall(), time::monotonic());
            run.opened.store(wall, SeqCst);
            run.monotonic_when_opened.store(monotonic, SeqCst);
            (run.promoted).store(promoted.map_or(0, |at| at.min(wall)), SeqCst);
            run.id.store(id, SeqCst);
        }
        true
    }
}
