//! Serving any number of scheduled jobs from one thread, on one connection.
//!
//! Each [turn](Scheduler::turn) renews the attempts that are running, records one that has ended,
//! or else asks for triggers and claims a few jobs, as far as these are due. So a crowd of claims
//! delays no renewal. Each attempt has its own warden, which stops it in time whatever happens here.

mod agenda;
mod attempt;
mod job;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use agenda::Agenda;
pub use attempt::Ended;
use attempt::{Attempt, FAIL};
pub use job::Job;
use job::{Answer, LONGEST_SLEEP, SLEEP_AFTER_ERROR};

use crate::clock::Moment;
use crate::database::{Database, Error, Row, text};
use crate::exit::{Failure, say};
use crate::hold::{self, End, Running};
use crate::process::signals::Signals;
use crate::wait::first_of;

const TRIGGERED: &str = "SELECT to_json(beehive_job_triggered())";
const TRIGGER_INTERVAL: Duration = Duration::from_millis(1500);
/// For how long a process that leaves tries again to give back what it may have been granted.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

/// What a turn has for the scheduler's owner.
pub enum Event {
    /// A job's claim found nothing to do, and the job has no attempt here.
    Idle,
    /// A claim failed. It is made again, soon if the error is transient.
    Failed(Rc<Job>, Error),
    /// An attempt is over, and has been recorded if that was possible.
    Over(Box<Ended>),
}

pub struct Scheduler {
    pub database: Database,
    pub signals: Signals,
    node: String,
    agenda: Agenda,
    shortest_lease: Duration,
    has_left: bool,
    running: Vec<(Attempt, Running)>,
    unrecorded: VecDeque<Ended>,
    triggers_due: Moment,
    /// How many claims in a row have met a transient error, and until when claims pause for it.
    outage: (u32, Moment),
    /// Until when this node may hold a run by a claim whose reply was lost.
    unsure_until: Moment,
}

impl Scheduler {
    pub fn new(database: Database, signals: Signals) -> Result<Self, Failure> {
        Ok(Self {
            database,
            signals,
            node: hold::new_node()?,
            agenda: Agenda::default(),
            shortest_lease: Duration::ZERO,
            has_left: false,
            running: Vec::new(),
            unrecorded: VecDeque::new(),
            triggers_due: Moment::now() + TRIGGER_INTERVAL,
            outage: (0, Moment::now()),
            unsure_until: Moment::now(),
        })
    }

    /// Fails if the server refuses this process, but not if it cannot be reached.
    pub fn check_settings(&mut self) -> Result<(), Error> {
        match (self.database).call_unless(&[self.signals.ending()], TRIGGERED, &[]) {
            Err(error) if !error.is_transient => Err(error),
            _ => Ok(()),
        }
    }

    /// Serves these jobs from now on. An attempt that is running goes on as it was started.
    pub fn replace_jobs(&mut self, jobs: Vec<Job>) {
        let held = self.running.iter().map(|(_, it)| it.hold.lease);
        if let Some(shortest) = jobs.iter().map(|job| job.lease).chain(held).min() {
            self.database.set_lease(shortest);
            self.shortest_lease = shortest.0;
        }
        self.agenda.replace(jobs);
    }

    /// Has the job claimed by `moment`, whatever the server has advised.
    pub fn hasten(&mut self, job: &str, moment: Moment) {
        self.agenda.hasten(job, moment);
    }

    /// Ends the claims, and serves the attempts that are running until they are over.
    pub fn leave(&mut self) {
        self.has_left = true;
        while !self.is_done() {
            self.turn();
        }
        let end = Moment::now() + PATIENCE_AT_EXIT;
        while !self.unsure_until.has_passed() && !self.attend() && !end.has_passed() {
            first_of(&[], Moment::now() + PATIENCE_AT_EXIT / 10);
        }
    }

    /// Whether the end has been asked for, and every attempt is over.
    pub fn is_done(&self) -> bool {
        self.is_leaving() && self.running.is_empty() && self.unrecorded.is_empty()
    }

    fn is_leaving(&self) -> bool {
        self.signals.is_ending() || self.has_left
    }

    /// Sleeps until something is due, which is within two seconds, and does it.
    pub fn turn(&mut self) -> Option<Event> {
        self.turn_by(Moment::now() + TRIGGER_INTERVAL)
    }

    /// [`Self::turn`], with no sleep beyond `latest`.
    pub fn turn_by(&mut self, latest: Moment) -> Option<Event> {
        self.sleep(latest);
        self.renew();
        let over = self.record();
        if over.is_some() || self.is_leaving() {
            return over;
        }
        self.ask_for_triggers();
        self.claim()
    }

    /// Wakes early for a signal, or for an attempt whose program has gone.
    fn sleep(&mut self, latest: Moment) {
        let mut sources = Vec::from_iter(self.running.iter().map(|(_, it)| it.ended()));
        let renewals = self.running.iter().filter_map(|(_, it)| it.renewal_due());
        let mut dues = Vec::from_iter(renewals.chain(self.unrecorded.front().map(|it| it.due)));
        if !self.is_leaving() {
            sources.push(self.signals.ending());
            let claim = self.agenda.entries().map(|entry| entry.due).min();
            dues.extend(claim.map(|due| due.max(self.outage.1)));
            dues.push(self.triggers_due);
        } else if self.is_done() {
            return;
        }
        let end = dues.into_iter().fold(latest, Moment::min);
        if let Some(index) = first_of(&sources, end).filter(|it| *it < self.running.len()) {
            let (attempt, running) = self.running.remove(index);
            let end = running.finish(&mut self.database);
            self.unrecorded.push_front(attempt.end(end, &self.signals));
        }
    }

    fn renew(&mut self) {
        let mut dues = self.running.iter().filter_map(|(_, it)| it.renewal_due());
        if dues.any(Moment::has_passed) {
            self.attend();
        }
    }

    /// Renews the attempts, and returns whether this node is now sure to hold no other run.
    fn attend(&mut self) -> bool {
        let mut live = Vec::from_iter(self.running.iter_mut().map(|(_, it)| it));
        live.retain(|it| it.renewal_due().is_some());
        let held = Vec::from_iter(live.iter().map(|it| it.hold.token));
        let news = self.database.attend(&[], &self.node, &held, Duration::ZERO);
        for running in live {
            running.hear(&news);
        }
        let mut is_sure = news.is_ok();
        // A claim that was given up has got through after all. Its run goes back, uncounted.
        for (name, token) in news.iter().flat_map(|news| &news.gained) {
            let running = self.running.iter().map(|(_, it)| &it.hold);
            let mut known = running.chain(self.unrecorded.iter().map(|it| &it.hold));
            if !known.any(|hold| hold.token == *token) {
                let error = "the reply to its claim was lost";
                let arguments = [
                    text(name),
                    text(&self.node),
                    text(token),
                    text(error),
                    text(true),
                ];
                is_sure &= self.database.call(FAIL, &arguments).is_ok();
            }
        }
        is_sure
    }

    fn record(&mut self) -> Option<Event> {
        self.unrecorded.front().filter(|it| it.due.has_passed())?;
        let (mut ended, is_leaving) = (self.unrecorded.pop_front()?, self.is_leaving());
        // With a fixed moment, the owner leaves once that moment's runs are over.
        let is_leaving = is_leaving || ended.attempt.job.due_at.is_some();
        if !ended.record(&mut self.database, is_leaving) {
            self.unrecorded.push_back(ended);
            return None;
        }
        self.agenda.hasten(&ended.attempt.job.name, Moment::now());
        Some(Event::Over(Box::new(ended)))
    }

    /// An error is left to the claims to report.
    fn ask_for_triggers(&mut self) {
        if !self.triggers_due.has_passed() {
            return;
        }
        let row = (self.database).call_unless(&[self.signals.ending()], TRIGGERED, &[]);
        self.triggers_due = Moment::now() + TRIGGER_INTERVAL;
        let jobs: serde_json::Value = row.ok().and_then(|row| row.get(0)).unwrap_or_default();
        for job in jobs
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it.as_str())
        {
            if !is_busy(&self.running, &self.unrecorded, job) {
                self.agenda.hasten(job, Moment::now());
            }
        }
    }

    fn claim(&mut self) -> Option<Event> {
        if !self.outage.1.has_passed() || self.signals.is_ending() {
            return None;
        }
        let mut entries = self.agenda.next_claims(self.shortest_lease);
        entries.retain_mut(|entry| {
            entry.due = Moment::now() + LONGEST_SLEEP;
            // The server may have ended an attempt whose program is still being stopped.
            let mut own = (self.running.iter()).filter(|(it, _)| it.job.name == entry.job.name);
            own.all(|(_, it)| it.renewal_due().is_some())
        });
        let is_busy = |job: &Job| is_busy(&self.running, &self.unrecorded, &job.name);
        let jobs = Vec::from_iter(entries.iter().map(|it| (&*it.job, is_busy(&it.job))));
        let first = Rc::clone(&entries.first()?.job);
        let answers = match entries[0].is_unsure && !is_busy(&first) {
            true => first.claim_again(&mut self.database, &self.node),
            false => job::claim(&mut self.database, &self.node, &jobs),
        };
        for entry in &mut entries {
            if answers.as_ref().is_err_and(|it| it.may_have_worked) {
                self.unsure_until = self.unsure_until.max(Moment::now() + entry.job.lease.0);
            }
            entry.is_unsure = answers
                .as_ref()
                .is_err_and(|it| it.is_transient || entry.is_unsure);
            entry.is_suspect = answers.as_ref().is_err_and(|it| !it.is_transient);
        }
        let errors = std::mem::take(&mut self.outage.0);
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) if error.is_transient => {
                // A connection that was closed while it was idle is worth no pause and no message.
                let due = Moment::now() + SLEEP_AFTER_ERROR * errors.min(1);
                entries.iter_mut().for_each(|entry| entry.due = due);
                self.outage = (errors.saturating_add(1), due);
                if errors == 1 {
                    say(format_args!("trying again: {}", error.message));
                }
                return Some(Event::Failed(first, error));
            }
            Err(error) if entries.len() == 1 => return Some(Event::Failed(first, error)),
            Err(_) => {
                entries
                    .iter_mut()
                    .for_each(|entry| entry.due = Moment::now());
                return None;
            }
        };
        let (mut grants, mut event) = (Vec::new(), None);
        for (entry, answer) in entries.into_iter().zip(answers) {
            match answer {
                Answer::Granted(row) => grants.push((Rc::clone(&entry.job), row)),
                Answer::AskAgainIn(_) if is_busy(&entry.job) => {}
                Answer::AskAgainIn(sleep) => {
                    entry.due = Moment::now() + sleep;
                    event = Some(Event::Idle);
                }
            }
        }
        for (job, row) in grants {
            self.start(job, &row);
        }
        event
    }

    fn start(&mut self, job: Rc<Job>, grant: &Row) {
        let (attempt, hold) = Attempt::granted(job, &self.node, grant);
        match Running::start(&hold, attempt.program(), None, &self.signals) {
            Ok(running) => self.running.push((attempt, running)),
            Err(error) => {
                let (outcome, tail) = (Err(error.into()), String::new());
                let end = End {
                    hold,
                    outcome,
                    tail,
                };
                self.unrecorded.push_front(attempt.end(end, &self.signals));
            }
        }
    }
}

fn is_busy(running: &[(Attempt, Running)], unrecorded: &VecDeque<Ended>, job: &str) -> bool {
    let running = running.iter().map(|(attempt, _)| attempt);
    (running.chain(unrecorded.iter().map(|it| &it.attempt))).any(|it| it.job.name == job)
}
