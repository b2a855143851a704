//! `beehive_job_claim`: bringing a job's history up to date, and granting the attempt that is due.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::answer::Answer;
use super::fate::{self, Fate};
use super::hold::{self, JobOptions};
use super::progress::Progress;
use super::run_name::run_name;
use super::runs::Runs;
use super::{
    Announcement, Attempt, Backlog, Cron, Declaration, History, Pacing, Record, RecordChange,
    RecordState, Schedule, Section, pacing, recording,
};
use crate::leases::acquire;
use crate::time::{MINUTE, Micros, NEVER, SECOND};
use crate::{Holder, JobKind};

/// A new or changed schedule owes no run from longer ago.
const OWED: Micros = MINUTE;

/// The pause after a promotion may be ended early, so callers ask this often while it lasts.
const RECHECK_IN_PAUSE: Micros = 15 * SECOND;

/// The arguments of the call.
pub struct Claim {
    pub caller: Holder,
    pub schedule: Schedule,
    /// The text of `schedule`, parsed.
    pub cron: Option<Cron>,
    pub source: Option<Rc<str>>,
    pub lease: Micros,
    pub timeout: Option<Micros>,
    pub pacing: Pacing,
    /// The caller has given `catch_up`, so a job's very first claim may reach back that far.
    pub reaches_back: bool,
    /// The moment that decides which runs are due, if that is not now. With no schedule, it is
    /// the run that is due, if any is.
    pub at: Option<Micros>,
}

/// `backlog` is empty, or what this connection's latest claim for the job has left in it.
pub fn claim(history: &impl History, claim: &Claim, backlog: &mut Backlog) -> Answer {
    let clock = history.clock();
    let mut claiming = Claiming {
        history,
        claim,
        at: claim.at.unwrap_or(clock.now.wall),
        oldest_open: NEVER,
        head_start_from: None,
        is_giving_way: false,
        answer: Answer::new(clock.now.wall),
    };
    match clock.quiet_until() {
        Some(end) => {
            let soon = end.min(clock.now.steady + RECHECK_IN_PAUSE);
            claiming.answer.ask_again_at(clock.wall(soon, clock.now));
        }
        None => claiming.decide(backlog),
    }
    claiming.answer
}

/// The state of one call of `beehive_job_claim` while it decides.
struct Claiming<'a, H> {
    history: &'a H,
    claim: &'a Claim,
    at: Micros,
    /// The [`Record::oldest_open`] of the records that the call makes.
    oldest_open: Micros,
    /// Set if other hosts serve the job: no retry could begin before this moment.
    head_start_from: Option<Micros>,
    /// A retry is due, and is being left to those hosts.
    is_giving_way: bool,
    answer: Answer,
}

impl<H: History> Claiming<'_, H> {
    fn decide(&mut self, backlog: &mut Backlog) {
        let (history, claim) = (self.history, self.claim);
        let stored = match Declaration::settled(history) {
            Ok(stored) => stored,
            Err(obstacle) => return self.answer.wait_for(obstacle.into()),
        };
        let (stored, node) = (stored.as_ref(), &claim.caller.node);
        let mut job = Declaration::after_claim(stored, &claim.schedule, node, history.clock());
        job.source = claim.source.clone().or(job.source);

        let progress = Progress::read_runs(history, backlog.runs_to_read(history, claim.pacing));
        if progress.is_undecided() {
            // Were a later run to begin, a rollback would leave the earlier one without a record.
            return self.wait_for_writers(progress.records());
        }
        self.oldest_open = progress.oldest_open();
        let blocking = progress.last_end().filter(|_| !claim.pacing.overlap);
        self.head_start_from = (job.seen.show_another_host(self.now()))
            .then(|| blocking.unwrap_or(Micros::MIN).min(self.now()));
        if stored.is_none() {
            recording::remember_earlier_success(history);
        }
        let announced = claim.at.filter(|_| claim.schedule.text.is_none());
        let announced = announced.map(|at| at.div_euclid(SECOND) * SECOND);
        let cron = match job.schedule.text == claim.schedule.text {
            true => claim.cron.clone(),
            false => job.schedule.cron(),
        };
        Runs::with_parsed(history, &job, cron, announced, |runs| {
            let replaced = stored.filter(|old| old.is_retired || old.schedule != job.schedule);
            let reached = progress.reached().map(|reached| match replaced {
                Some(old) => self.change_over(old, runs, reached),
                None => reached,
            });
            self.advance(&job, runs, &progress, reached, backlog);
        });
        if self.answer.is_due && job.schedule.text.is_none() {
            let is_news = |run: &Micros| job.announced.is_none_or(|it| it.run < *run);
            if let Some(run) = announced.filter(is_news) {
                let since = self.now();
                job.announced = Some(Announcement { run, since });
            }
            // The caller's scheduler is waiting for the answer.
            self.answer.ask_again_soon();
        }
        job.store(history, stored, claim.lease);
    }

    /// Records the runs that the `old` schedule still owed, and lets off the new one those from
    /// before [`OWED`]. Answers with the moment that the job has then reached.
    fn change_over(&self, old: &Declaration, new_runs: &Runs, reached: Micros) -> Micros {
        let floor = reached.max(self.at - OWED - 1);
        let until = (new_runs.first_after(floor)).map_or(self.at, |run| self.at.min(run - 1));
        let blank = self.passed_over(old);
        let pass = |runs: &Runs| pacing::pass_over(self.history, runs, reached, until, &blank);
        let passed = (!old.is_retired).then(|| Runs::with(self.history, old, pass));
        let reached = passed.flatten().unwrap_or(reached);
        if reached < floor {
            self.insert_watermark(floor);
        }
        reached.max(floor)
    }

    /// Grants a triggered attempt, a retry or the next run, whichever is the first that may begin.
    fn advance(
        &mut self,
        job: &Declaration,
        runs: &Runs,
        progress: &Progress,
        reached: Option<Micros>,
        backlog: &mut Backlog,
    ) {
        let (pacing, at) = (self.claim.pacing, self.at);
        // Most claims find that no run has come due, and search the calendar only this once.
        let first = runs.first_after(reached.map_or(at, |reached| reached.min(at)));
        let has_come_due = first.is_some_and(|run| run <= at);
        let upcoming = if has_come_due {
            runs.first_after(at)
        } else {
            first
        };
        if let Some(run) = upcoming {
            self.answer.ask_again_for(run, at);
        }
        let (busy, retries) = self.review(&progress.open);
        let (busy_triggered, triggered) = self.review(&progress.triggered);
        let mut all_busy = busy.iter().chain(&busy_triggered);
        let may_begin = pacing.overlap || all_busy.all(|record| record.running().is_none());
        for (run, pause_end) in retries {
            backlog.add(run, pause_end);
        }
        if let Some(pause_end) = backlog.advance(self.now()) {
            self.answer.ask_again_at(pause_end);
        }
        if may_begin {
            self.retry(Section::Triggered, triggered.iter().map(|(run, _)| *run));
        }
        if !may_begin && (!triggered.is_empty() || backlog.ready().next().is_some()) {
            // Or else the host that is working would always be the first to ask.
            self.answer.ask_again_soon();
        }
        let is_triggered = self.answer.granted.is_some();
        let is_active = job.pause.is_none();
        let is_backlog_true =
            !(may_begin && is_active) || self.retry(Section::Open, backlog.ready());

        let owed_after = (!self.claim.reaches_back).then_some(at - OWED - 1);
        let clock = self.history.clock();
        let next = (is_active && (has_come_due || reached.is_none()))
            .then(|| pacing.next_run(runs, clock, reached.or(owed_after), at, job.announced))
            .flatten();
        match reached {
            Some(reached) if has_come_due => {
                let until = next.map_or(at, |run| run - 1);
                pacing::pass_over(self.history, runs, reached, until, &self.passed_over(job));
            }
            // The job is new. From this watermark on, a run that nobody claims is missed.
            None if next.is_none() => self.insert_watermark(at),
            _ => {}
        }
        self.answer.is_due = next.is_some();
        if may_begin
            && (pacing.overlap || !self.is_giving_way)
            && let Some(run) = next
        {
            self.begin_run(runs, run);
        }
        match &self.answer.granted {
            _ if !is_backlog_true => *backlog = Backlog::default(),
            Some((run, attempt)) if !is_triggered => {
                let busy = BTreeSet::from_iter(busy.iter().map(|record| record.at));
                backlog.note_grant(pacing, *run, attempt.token, busy);
            }
            _ => {}
        }
    }

    /// Records how the attempts of one open section have ended, and closes each run that has had
    /// its last. Answers with the records that may be running or are being changed, and with the runs
    /// that await an attempt, the oldest first and each with the end of its pause.
    fn review<'r>(&mut self, open: &'r [Record]) -> (Vec<&'r Record>, Vec<(Micros, Micros)>) {
        let Claim {
            caller,
            lease,
            pacing,
            ..
        } = self.claim;
        let mut busy = Vec::from_iter(open.iter().filter(|record| !record.is_settled()));
        if busy.iter().any(|record| record.running().is_some()) {
            self.wait_for_writers(open.iter().filter(|record| record.running().is_some()));
        }
        let mut waiting = Vec::new();
        for stored in open.iter().rev().filter(|record| record.is_settled()) {
            match fate::settle(self.history, stored, caller, *lease) {
                Ok(Fate::Over(mut over)) => {
                    match pacing.retry_at(&over, self.history.clock()) {
                        Some(pause_end) => waiting.push((over.at, pause_end)),
                        None => over.section = Section::closed_for(over.at),
                    }
                    if *over != *stored {
                        over.allowance = *lease;
                        let (old, new) = (stored.clone(), *over);
                        self.history.write(RecordChange::Update { old, new });
                    }
                    continue;
                }
                Ok(Fate::Live { attempt, until }) => {
                    self.answer.ask_again_at(until);
                    if attempt.node != caller.node {
                        self.answer
                            .ask_again_at(self.now() + pacing.watch_interval(&attempt));
                    }
                }
                Err(stop) => self.answer.wait_for(stop),
            }
            busy.push(stored);
        }
        (busy, waiting)
    }

    /// Begins the next attempt at the first of these runs whose pause has ended, and whose lock is
    /// free. Answers false if it has met one that is to have no more attempts.
    fn retry(&mut self, section: Section, runs: impl Iterator<Item = Micros>) -> bool {
        let (pacing, clock) = (self.claim.pacing, self.history.clock());
        let mut are_all_waiting = true;
        for run in runs {
            let mut records = self.history.records(section, run..=run);
            let over = records.find(|record| record.is_settled() && record.running().is_none());
            drop(records);
            let Some(over) = over else { continue };
            let Some(mut due) = pacing.retry_at(&over, clock) else {
                are_all_waiting = false;
                continue;
            };
            let was_callers = |last: &Attempt| last.node == self.claim.caller.node;
            if let Some(from) = self.head_start_from
                && over.attempt.as_ref().is_some_and(was_callers)
                && due <= self.now()
            {
                due = due.max(from) + pacing.head_start();
                self.is_giving_way |= due > self.now();
            }
            if self.answer.granted.is_some() {
                self.answer.ask_again_at(due);
                break;
            }
            if due > self.now() {
                self.answer.ask_again_at(due);
            } else if self.begin(section, run, self.attempt_after(&over)) {
                self.close(over);
            }
        }
        are_all_waiting
    }

    /// The numbers of the attempt that follows this record, which is the latest of its run.
    fn attempt_after(&self, over: &Record) -> Attempt {
        let pacing = self.claim.pacing;
        if let Some(next) = pacing.next_attempt(over) {
            return next;
        }
        let mut earlier = (self.history).records(Section::closed_for(over.at), over.at..=over.at);
        match earlier.next() {
            None if Section::closed_for(over.at) == Section::Extra => {
                Attempt::first(pacing.max_attempts)
            }
            last => {
                let next = (last.and_then(|it| it.next_attempt())).unwrap_or(Attempt::first(1));
                let limit = next.counted();
                Attempt { limit, ..next }
            }
        }
    }

    /// Takes a record out of its open section, now that the attempt after it has begun.
    fn close(&self, over: Record) {
        if over.state == RecordState::Triggered {
            return self.history.write(RecordChange::Delete(over));
        }
        recording::close(self.history, over.clone(), over, self.claim.lease);
    }

    /// Begins the run's first attempt, unless another attempt has gone before it.
    fn begin_run(&mut self, runs: &Runs, run: Micros) {
        let first = Attempt::first(self.claim.pacing.max_attempts);
        if self.answer.granted.is_some() {
            self.answer.ask_again_for(run, self.at);
        } else if self.begin(Section::Open, run, first) {
            let next = runs.first_after(run);
            self.answer.is_due = next.is_some_and(|next| next <= self.at);
            if let Some(next) = next {
                self.answer.ask_again_for(next, self.at);
            }
        }
    }

    /// The record of a run of this job that is not to begin, but for its moment.
    fn passed_over(&self, job: &Declaration) -> Record {
        Record {
            state: match job.pause {
                Some(_) => RecordState::Skipped,
                None => RecordState::Missed,
            },
            ..self.watermark(self.at)
        }
    }

    fn watermark(&self, at: Micros) -> Record {
        Record {
            at,
            ended_at: Some(self.now()),
            oldest_open: self.oldest_open.min(at),
            allowance: self.claim.lease,
            ..Record::default()
        }
    }

    fn insert_watermark(&self, at: Micros) {
        self.history.write(RecordChange::Insert(self.watermark(at)));
    }

    /// Takes the run's lock, records an attempt with these numbers and grants it. Answers false if
    /// something else has that lock.
    fn begin(&mut self, section: Section, run: Micros, numbers: Attempt) -> bool {
        let name = run_name(self.history.job(), run);
        let options = JobOptions {
            name: self.history.job().into(),
            kind: JobKind::Scheduled,
            lease: Some(self.claim.lease),
            hold_at_least: 0,
            attempt: numbers.number,
            timeout: self.claim.timeout,
        };
        let terms = hold::terms(self.claim.caller.clone(), options);
        let taken = self.history.decide(&name, |lock| {
            let mut plan = acquire::acquire(lock, &terms, None)?;
            let hold = plan.stake_mut().cloned();
            Ok(plan.map(|token| token.and(hold)))
        });
        match taken {
            Ok(Some(hold)) => {
                let attempt = Attempt {
                    deadline: self.claim.timeout.map(|timeout| hold.since + timeout),
                    ..recording::attempt(&name, &hold, numbers)
                };
                self.history.write(RecordChange::Insert(Record {
                    section,
                    attempt: Some(attempt.clone()),
                    oldest_open: self.oldest_open.min(run),
                    ..recording::running(&name, &hold)
                }));
                self.answer.granted = Some((run, attempt));
                return true;
            }
            Ok(None) => self.answer.ask_again_soon(),
            Err(stop) => self.answer.wait_for(stop),
        }
        false
    }

    /// Waits for the transactions that are changing these records. Where one is changing a hold
    /// too, the hold tells its allowance, since it may have been renewed with a longer lease.
    fn wait_for_writers<'r>(&mut self, records: impl Iterator<Item = &'r Record>) {
        self.answer.ask_again_soon();
        let changing = Vec::from_iter(records.filter(|record| !record.is_settled()));
        let attempts = changing.iter().filter_map(|record| record.running());
        let mut writers = Vec::from_iter(attempts.filter_map(|it| fate::writer(self.history, it)));
        if writers.is_empty() {
            writers.extend(changing.into_iter().filter_map(Record::writer));
        }
        for writer in writers {
            self.answer.obstacle.add(writer);
        }
    }

    fn now(&self) -> Micros {
        self.history.clock().now.wall
    }
}
