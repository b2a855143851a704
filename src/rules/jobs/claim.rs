//! `beehive_job_claim`: bringing a job's history up to date, and granting the attempt that is due.

use std::collections::BTreeSet;

use super::fate::{self, Fate};
use super::hold::{self, JobOptions};
use super::progress::Progress;
use super::run_name::run_name;
use super::{
    Attempt, Backlog, History, Pacing, Record, RecordChange, RecordState, Section, Timetable,
    pacing, recording,
};
use crate::leases::acquire;
use crate::time::{Micros, NEVER, SECOND};
use crate::{BlockingTransaction, Holder, JobKind, Obstacle, Stop, WaitFor};

/// Nobody can tell when an open transaction will end, so a caller behind one asks this often.
const RECHECK: Micros = SECOND;

/// The arguments of the call.
pub struct Claim<'a> {
    pub caller: Holder,
    pub timetable: Timetable<'a>,
    pub lease: Micros,
    pub pacing: Pacing,
    /// The moment that decides which runs are due, if that is not now.
    pub at: Option<Micros>,
}

pub struct Answer {
    /// The run's moment and the attempt, if the caller now has its hold.
    pub granted: Option<(Micros, Attempt)>,
    /// When it is worth asking again, on the wall clock.
    pub next_at: Micros,
    /// The open transactions that the job has to wait for. One that has stalled may be evicted.
    pub obstacle: Obstacle,
}

/// `backlog` is empty, or what this connection's latest claim for the job has left in it.
pub fn claim(history: &impl History, claim: &Claim, backlog: &mut Backlog) -> Answer {
    let clock = history.clock();
    let mut claiming = Claiming {
        history,
        claim,
        at: claim.at.unwrap_or(clock.now.wall),
        oldest_open: NEVER,
        delay: NEVER,
        answer: Answer {
            granted: None,
            next_at: NEVER,
            obstacle: Obstacle::until(NEVER, WaitFor::AnyChange),
        },
    };
    match clock.quiet_until() {
        Some(end) => claiming.ask_again_at(clock.wall(end, clock.now)),
        None => claiming.decide(backlog),
    }
    claiming.answer
}

/// The state of one call of `beehive_job_claim` while it decides.
struct Claiming<'a, H> {
    history: &'a H,
    claim: &'a Claim<'a>,
    at: Micros,
    /// The [`Record::oldest_open`] of the records that the call makes.
    oldest_open: Micros,
    /// How far off the answer's `next_at` is.
    delay: Micros,
    answer: Answer,
}

impl<H: History> Claiming<'_, H> {
    fn decide(&mut self, backlog: &mut Backlog) {
        let Claim {
            timetable, pacing, ..
        } = self.claim;
        if let Some(run) = timetable.first_after(self.at) {
            self.ask_again_for(run);
        }
        let runs = backlog.runs_to_read(self.history, *pacing);
        let progress = Progress::read_runs(self.history, runs);
        if progress.is_undecided() {
            // Were a later run to begin, a rollback would leave the earlier one without a record.
            return self.wait_for_writers(progress.records());
        }
        let open_runs = progress.open.iter().map(|record| record.at);
        self.oldest_open = open_runs.min().unwrap_or(NEVER);

        let busy = self.review(&progress.open, backlog);
        let may_begin = pacing.overlap || busy.iter().all(|record| record.running().is_none());
        if let Some(pause_end) = backlog.advance(self.now()) {
            self.ask_again_at(pause_end);
        }
        if may_begin {
            self.retry(backlog);
        }

        let reached = progress.reached();
        let next = pacing.next_run(timetable, self.history.clock(), reached, self.at);
        self.record_runs_before(next, reached);
        if may_begin && let Some(run) = next {
            self.begin_run(run);
        }
        if let Some((run, attempt)) = &self.answer.granted {
            let busy = BTreeSet::from_iter(busy.iter().map(|record| record.at));
            backlog.note_grant(*pacing, *run, attempt.token, busy);
        }
    }

    /// Records which of the open attempts were abandoned, closes each run that has had its last,
    /// and adds the others that are over to the backlog. Answers with the records that are left:
    /// those that may be running, or are being changed.
    fn review<'r>(&mut self, open: &'r [Record], backlog: &mut Backlog) -> Vec<&'r Record> {
        let mut busy = Vec::from_iter(open.iter().filter(|record| !record.is_settled()));
        if busy.iter().any(|record| record.running().is_some()) {
            self.wait_for_writers(open.iter().filter(|record| record.running().is_some()));
        }
        for stored in open.iter().rev().filter(|record| record.is_settled()) {
            let Some(mut current) = self.if_over(stored) else {
                busy.push(stored);
                continue;
            };
            match self.claim.pacing.retry_at(&current, self.now()) {
                Some(pause_end) => backlog.add(current.at, pause_end),
                None => current.section = Section::Closed,
            }
            if current != *stored {
                self.update(stored.clone(), current);
            }
        }
        busy
    }

    /// The record as it should be by now, unless its attempt may still be running.
    fn if_over(&mut self, record: &Record) -> Option<Record> {
        let Some(running) = record.running() else {
            return Some(record.clone());
        };
        let Claim { caller, lease, .. } = self.claim;
        let fate = self.history.decide(&running.lock, |lock| {
            fate::end_if_expired(lock, running.token, caller, *lease)
        });
        match fate {
            Ok(Fate::Live { until }) => self.ask_again_at(until),
            Err(stop) => self.wait_for(stop),
            Ok(Fate::Ended { at }) => {
                return Some(Record {
                    state: RecordState::Abandoned,
                    ended_at: Some(at),
                    ..record.clone()
                });
            }
        }
        None
    }

    /// Begins the next attempt of the oldest run whose pause has ended, and whose lock is free.
    fn retry(&mut self, backlog: &Backlog) {
        for run in backlog.ready() {
            let mut records = self.history.records(Section::Open, run..=run);
            let over = records.find(|record| record.is_settled() && record.running().is_none());
            drop(records);
            let Some(over) = over else { continue };
            let pause_end = self.claim.pacing.retry_at(&over, self.now());
            let (Some(pause_end), Some(last)) = (pause_end, &over.attempt) else {
                continue;
            };
            if self.answer.granted.is_some() {
                return self.ask_again_at(pause_end);
            }
            if pause_end > self.now() {
                // The clock has been set back.
                self.ask_again_at(pause_end);
                continue;
            }
            let failures = last.earlier_failures + i32::from(over.state == RecordState::Failed);
            self.begin(run, last.number + 1, failures);
            if self.answer.granted.is_some() {
                let closed = Record {
                    section: Section::Closed,
                    ..over.clone()
                };
                self.update(over, closed);
            }
        }
    }

    /// Begins the run's first attempt, unless a retry has gone before it.
    fn begin_run(&mut self, run: Micros) {
        if self.answer.granted.is_some() {
            return self.ask_again_for(run);
        }
        self.begin(run, 1, 0);
        if self.answer.granted.is_some()
            && let Some(next) = self.claim.timetable.first_after(run)
        {
            self.ask_again_for(next);
        }
    }

    fn update(&self, old: Record, new: Record) {
        let new = Record {
            allowance: self.claim.lease,
            ..new
        };
        self.history.write(RecordChange::Update { old, new });
    }

    /// Records the runs between the one that the job has `reached` and the `next` as missed.
    fn record_runs_before(&self, next: Option<Micros>, reached: Option<Micros>) {
        let blank = Record {
            at: self.at,
            ended_at: Some(self.now()),
            oldest_open: self.oldest_open.min(self.at),
            allowance: self.claim.lease,
            ..Record::default()
        };
        let records = match reached {
            Some(reached) => {
                let until = next.map_or(self.at, |run| run - 1);
                pacing::missed(&self.claim.timetable, reached, until, &blank)
            }
            // The job is new. From this watermark on, a run that nobody claims is missed.
            None if next.is_none() => vec![blank],
            None => Vec::new(),
        };
        for record in records {
            self.history.write(RecordChange::Insert(record));
        }
    }

    /// Takes the run's lock, records the attempt and grants it, unless something else has that lock.
    fn begin(&mut self, run: Micros, number: i32, earlier_failures: i32) {
        let name = run_name(self.history.job(), run);
        let options = JobOptions {
            name: self.history.job().into(),
            kind: JobKind::Scheduled,
            lease: Some(self.claim.lease),
            hold_at_least: 0,
            attempt: number,
            timeout: None,
        };
        let terms = hold::terms(self.claim.caller.clone(), options);
        let taken = self.history.decide(&name, |lock| {
            let mut plan = acquire::acquire(lock, &terms, None)?;
            let hold = plan.stake_mut().cloned();
            Ok(plan.map(|token| token.and(hold)))
        });
        let hold = match taken {
            Ok(Some(hold)) => hold,
            Ok(None) => return self.ask_again_at(self.now() + RECHECK),
            Err(stop) => return self.wait_for(stop),
        };
        let attempt = Attempt {
            number,
            limit: self.claim.pacing.max_attempts,
            earlier_failures,
            ..recording::attempt(&name, &hold)
        };
        self.history.write(RecordChange::Insert(Record {
            attempt: Some(attempt.clone()),
            oldest_open: self.oldest_open.min(run),
            ..recording::running(&name, &hold)
        }));
        self.answer.granted = Some((run, attempt));
    }

    fn wait_for(&mut self, stop: Stop) {
        self.ask_again_at(self.now() + RECHECK);
        if let Stop::Blocked(obstacle) = stop {
            for transaction in obstacle.transactions {
                self.answer.obstacle.add(transaction);
            }
        }
    }

    /// Waits for the transactions that are changing these records. Where one is changing a hold
    /// too, the hold tells its allowance, since it may have been renewed with a longer lease.
    fn wait_for_writers<'r>(&mut self, records: impl Iterator<Item = &'r Record>) {
        self.ask_again_at(self.now() + RECHECK);
        let changing = Vec::from_iter(records.filter(|record| !record.is_settled()));
        let attempts = changing.iter().filter_map(|record| record.running());
        let mut writers = Vec::from_iter(attempts.filter_map(|it| fate::writer(self.history, it)));
        if writers.is_empty() {
            let writer_of =
                |it: &&Record| Some(BlockingTransaction::writing(it.uncommitted?, it.allowance));
            writers.extend(changing.iter().filter_map(writer_of));
        }
        for writer in writers {
            self.answer.obstacle.add(writer);
        }
    }

    fn now(&self) -> Micros {
        self.history.clock().now.wall
    }

    /// Runs come due by the call's `at`, which need not be now.
    fn ask_again_for(&mut self, run: Micros) {
        self.ask_again(run, run - self.at);
    }

    /// Leases and pauses end by the server's clock.
    fn ask_again_at(&mut self, moment: Micros) {
        self.ask_again(moment, moment.saturating_sub(self.now()));
    }

    fn ask_again(&mut self, moment: Micros, delay: Micros) {
        if delay < self.delay {
            (self.answer.next_at, self.delay) = (moment, delay);
        }
    }
}
