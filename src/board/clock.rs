//! The run of the server, and its steady clock.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::{Clock, Stamp};
use bytemuck::Zeroable;

use super::Board;
use crate::pg::{backend, time};
use crate::settings::{DurationSetting, FailoverQuiet, RestartGrace};

/// Set once, by the first call after the server has opened for writes.
#[derive(Zeroable)]
pub struct Run {
    /// Random, so that no other run on any host has it. It is set last.
    id: AtomicI64,
    opened: AtomicI64,
    monotonic_when_opened: AtomicI64,
    /// Zero on the first timeline.
    promoted: AtomicI64,
}

impl Board {
    pub fn clock(&self) -> Clock {
        let run = &self.header().run;
        let is_standby = run.id.load(SeqCst) == 0 && !self.open_run();
        let opened = run.opened.load(SeqCst);
        Clock {
            now: self.now(),
            started: time::server_started().min(opened),
            opened,
            promoted: Some(run.promoted.load(SeqCst)).filter(|promoted| *promoted != 0),
            grace: RestartGrace::get(),
            quiet: FailoverQuiet::get(),
            is_standby,
        }
    }

    /// Before the run has opened, the steady clock is the wall clock.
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

    /// Answers false on a standby.
    fn open_run(&self) -> bool {
        if backend::is_standby() {
            return false;
        }
        let (id, promoted) = (backend::random() as i64 | 1, time::promoted());
        let run = &self.header().run;
        let _only_one = self.segment.write();
        if run.id.load(SeqCst) == 0 {
            let (wall, monotonic) = (time::wall(), time::monotonic());
            run.opened.store(wall, SeqCst);
            run.monotonic_when_opened.store(monotonic, SeqCst);
            (run.promoted).store(promoted.map_or(0, |at| at.min(wall)), SeqCst);
            run.id.store(id, SeqCst);
        }
        true
    }
}
