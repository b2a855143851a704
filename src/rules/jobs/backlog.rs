//! The runs that await a retry, in the order in which they get it.
//!
//! A claim that read every open record would make a backlog of `n` retries cost `n * n` reads. So
//! a connection may hand the backlog of one claim to its next, which reads only the runs that may
//! have changed. The backlog says which records to read, and is never written from. It stays true:
//!
//! - An attempt that ends, or whose open transaction does, is of a run that is read again anyway.
//! - After anybody else's change to the open section, the backlog must be dropped. See
//!   [`Backlog::is_spoiled_by`].
//! - A rollback of anything that the backlog relies on also undoes the latest attempt that its
//!   claims were granted, so each claim first looks for that attempt's record.

use std::collections::{BTreeMap, BTreeSet};

use super::{History, Pacing, RecordChange, Section};
use crate::Token;
use crate::time::Micros;

#[derive(Clone, Default, Hash)]
pub struct Backlog {
    /// The latest grant. Without one, the next claim reads every open record.
    basis: Option<Basis>,
    /// The runs that the next claim has to read.
    unsure: BTreeSet<Micros>,
    /// Each run that awaits a retry, and when its pause ends.
    waiting: BTreeMap<Micros, Micros>,
    /// Those whose pause is not known to have ended: that end, and the run.
    pausing: BTreeSet<(Micros, Micros)>,
    /// The others.
    ready: BTreeSet<Micros>,
}

#[derive(Clone, Copy, Hash)]
struct Basis {
    pacing: Pacing,
    run: Micros,
    token: Token,
}

impl Backlog {
    /// Whether this change makes every backlog of the job untrue, except that of a claim that makes it.
    pub fn is_spoiled_by(change: &RecordChange) -> bool {
        match change {
            RecordChange::Insert(new) => new.section == Section::Open,
            RecordChange::Update { old, .. } | RecordChange::Delete(old) => {
                old.section == Section::Open && old.running().is_none()
            }
        }
    }

    /// How many records the next claim would be spared.
    pub fn reads_saved(&self) -> usize {
        self.basis.map_or(0, |_| self.waiting.len())
    }

    /// The runs whose open records a claim has to read, or none if it has to read all. They include
    /// the oldest and the latest. Each leaves the backlog, until the claim adds it again.
    pub(super) fn runs_to_read(
        &mut self,
        history: &impl History,
        pacing: Pacing,
    ) -> Option<&BTreeSet<Micros>> {
        let stands = |basis: Basis| {
            let latest_in = |section| history.records(section, basis.run..=basis.run).next();
            let latest = latest_in(Section::Open).or_else(|| latest_in(Section::Closed));
            let token = latest.and_then(|record| Some(record.attempt?.token));
            basis.pacing == pacing && token == Some(basis.token)
        };
        if !self.basis.is_some_and(stands) {
            *self = Self::default();
            return None;
        }
        self.unsure.extend(self.waiting.keys().next());
        self.unsure.extend(self.waiting.keys().next_back());
        for run in self.unsure.clone() {
            self.remove(run);
        }
        Some(&self.unsure)
    }

    pub(super) fn add(&mut self, run: Micros, pause_end: Micros) {
        self.waiting.insert(run, pause_end);
        self.pausing.insert((pause_end, run));
    }

    fn remove(&mut self, run: Micros) {
        if let Some(pause_end) = self.waiting.remove(&run) {
            self.pausing.remove(&(pause_end, run));
            self.ready.remove(&run);
        }
    }

    /// Notes which pauses have ended by `now`. Answers when the next one ends.
    pub(super) fn advance(&mut self, now: Micros) -> Option<Micros> {
        while let Some(&(pause_end, run)) = self.pausing.first() {
            if pause_end > now {
                return Some(pause_end);
            }
            self.pausing.pop_first();
            self.ready.insert(run);
        }
        None
    }

    /// The runs whose pause has ended, the oldest first.
    pub(super) fn ready(&self) -> impl Iterator<Item = Micros> {
        self.ready.iter().copied()
    }

    /// Notes a grant. The `busy` runs are those that may be running, or are being changed.
    pub(super) fn note_grant(
        &mut self,
        pacing: Pacing,
        run: Micros,
        token: Token,
        busy: BTreeSet<Micros>,
    ) {
        self.remove(run);
        self.basis = Some(Basis { pacing, run, token });
        self.unsure = busy;
        self.unsure.insert(run);
    }
}
