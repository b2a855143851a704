//! `beehive_job_claim`: bringing a job's history up to date, and granting the attempt that is due.

use std::rc::Rc;

use super::attempt::{self, Fate};
pub use super::due::Policy;
use super::progress::Progress;
use super::run_name::run_name;
use super::{Attempt, History, Record, RecordChange, Section, State, Timetable, due};
use crate::leases::acquire;
use crate::leases::terms::{IfHeld, Terms};
use crate::time::{Micros, NEVER, SECOND};
use crate::{BlockingTransaction, Holder, Job, Lock, Obstacle, Stop, WaitFor};

/// Nobody can tell when an open transaction will end, so a caller behind one asks this often.
const RECHECK: Micros = SECOND;

/// The arguments of the call.
pub struct Request<'a> {
    pub caller: Holder,
    pub timetable: Timetable<'a>,
    pub lease: Micros,
    pub policy: Policy,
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

pub fn claim(history: &impl History, request: &Request) -> Answer {
    let clock = history.clock();
    let mut claim = Claim {
        history,
        request,
        at: request.at.unwrap_or(clock.now.wall),
        oldest_open: NEVER,
        delay: NEVER,
        answer: Answer {
            granted: None,
            next_at: NEVER,
            obstacle: Obstacle::until(NEVER, WaitFor::AnyChange),
        },
    };
    match clock.quiet_until() {
        Some(end) => claim.ask_again_at(clock.wall(end, clock.now)),
        None => claim.decide(),
    }
    claim.answer
}

/// The state of one call of `beehive_job_claim` while it decides.
struct Claim<'a, H> {
    history: &'a H,
    request: &'a Request<'a>,
    at: Micros,
    /// The [`Record::oldest_open`] of the records that the call makes.
    oldest_open: Micros,
    /// How far off the answer's `next_at` is.
    delay: Micros,
    answer: Answer,
}

/// The latest attempt of a run, which has failed or has been abandoned.
struct Unsuccessful {
    stored: Record,
    /// The same record, unless this call has found the attempt abandoned.
    current: Record,
}

impl<H: History> Claim<'_, H> {
    fn decide(&mut self) {
        let Request {
            timetable, policy, ..
        } = self.request;
        if let Some(run) = timetable.first_after(self.at) {
            self.ask_again_for(run);
        }
        let progress = Progress::read(self.history);
        if progress.is_undecided() {
            // Were a later run to begin, a rollback would leave the earlier one without a record.
            return self.wait_for_writers(progress.records());
        }
        let open_runs = progress.open.iter().map(|record| record.at);
        self.oldest_open = open_runs.min().unwrap_or(NEVER);

        let (unsuccessful, is_running) = self.review(&progress.open);
        let may_begin = policy.overlap || !is_running;
        for attempt in unsuccessful {
            self.retry_or_close(attempt, may_begin);
        }

        let (clock, reached) = (self.history.clock(), progress.reached());
        let run = policy.next_run(timetable, clock, reached, self.at);
        self.record_runs_before(run, reached);
        let Some(run) = run.filter(|_| may_begin) else {
            return;
        };
        if self.answer.granted.is_some() {
            self.ask_again_for(run);
        } else if self.begin(run, 1, 0)
            && let Some(next) = timetable.first_after(run)
        {
            self.ask_again_for(next);
        }
    }

    /// The open attempts that are over, the oldest run first, and whether any other may be running.
    fn review(&mut self, open: &[Record]) -> (Vec<Unsuccessful>, bool) {
        let is_changing = |record: &&Record| !record.is_settled() && record.running().is_some();
        let mut is_running = open.iter().any(|record| is_changing(&record));
        if is_running {
            self.wait_for_writers(open.iter().filter(is_changing));
        }
        let mut unsuccessful = Vec::new();
        for stored in open.iter().rev().filter(|record| record.is_settled()) {
            match self.if_over(stored) {
                Some(current) => unsuccessful.push(Unsuccessful {
                    stored: stored.clone(),
                    current,
                }),
                None => is_running = true,
            }
        }
        (unsuccessful, is_running)
    }

    /// The record as it should be by now, unless its attempt may still be running.
    fn if_over(&mut self, record: &Record) -> Option<Record> {
        let Some(running) = record.running() else {
            return Some(record.clone());
        };
        let Request { caller, lease, .. } = self.request;
        let fate = self.history.decide(&running.lock, |lock| {
            attempt::end_if_expired(lock, running.token, caller, *lease)
        });
        match fate {
            Ok(Fate::Live { until }) => self.ask_again_at(until),
            Err(stop) => self.wait_for(stop),
            Ok(Fate::Ended { at }) => {
                return Some(Record {
                    state: State::Abandoned,
                    ended_at: Some(at),
                    ..record.clone()
                });
            }
        }
        None
    }

    /// Begins the run's next attempt if that is due, or gives the run up if it has had its last.
    fn retry_or_close(&mut self, Unsuccessful { stored, current }: Unsuccessful, may_begin: bool) {
        let is_closed = match (
            self.request.policy.retry_at(&current, self.now()),
            &current.attempt,
        ) {
            (Some(due), _) if due > self.now() || self.answer.granted.is_some() => {
                self.ask_again_at(due);
                false
            }
            (Some(_), Some(last)) => {
                let failures = last.earlier_failures + i32::from(current.state == State::Failed);
                may_begin && self.begin(current.at, last.number + 1, failures)
            }
            _ => true,
        };
        if is_closed || current != stored {
            let new = Record {
                section: if is_closed {
                    Section::Closed
                } else {
                    Section::Open
                },
                allowance: self.request.lease,
                ..current
            };
            (self.history).write(RecordChange::Update { old: stored, new });
        }
    }

    /// Records the runs between the one that the job has `reached` and the `next` as missed.
    fn record_runs_before(&self, next: Option<Micros>, reached: Option<Micros>) {
        let blank = Record {
            ended_at: Some(self.now()),
            ..self.new_record(self.at)
        };
        let records = match reached {
            Some(reached) => {
                let until = next.map_or(self.at, |run| run - 1);
                due::missed(&self.request.timetable, reached, until, &blank)
            }
            // The job is new. From this watermark on, a run that nobody claims is missed.
            None if next.is_none() => vec![blank],
            None => Vec::new(),
        };
        for record in records {
            self.history.write(RecordChange::Insert(record));
        }
    }

    /// Takes the run's lock and records the attempt. False if something else has that lock.
    fn begin(&mut self, run: Micros, number: i32, earlier_failures: i32) -> bool {
        let Request { caller, lease, .. } = self.request;
        let (job, name) = (self.history.job(), run_name(self.history.job(), run));
        let terms = Terms {
            if_held: IfHeld::Refuse,
            job: Some(Job {
                name: Rc::from(job),
                is_leased: true,
                attempt: number,
                ..Job::default()
            }),
            ..Terms::exclusive(caller.clone(), Some(*lease), *lease)
        };
        let taken = self.history.decide(&name, |lock| {
            let plan = acquire::acquire(lock, &terms, None)?;
            Ok(plan.map(|token| Some((token?, lock.clock().now.wall))))
        });
        let (token, started_at) = match taken {
            Ok(Some(hold)) => hold,
            Ok(None) => {
                self.ask_again_at(self.now() + RECHECK);
                return false;
            }
            Err(stop) => {
                self.wait_for(stop);
                return false;
            }
        };
        let attempt = Attempt {
            lock: name,
            node: caller.node.clone(),
            token,
            number,
            limit: self.request.policy.max_attempts,
            earlier_failures,
            started_at,
        };
        self.history.write(RecordChange::Insert(Record {
            section: Section::Open,
            state: State::Running,
            attempt: Some(attempt.clone()),
            ..self.new_record(run)
        }));
        self.answer.granted = Some((run, attempt));
        true
    }

    fn new_record(&self, at: Micros) -> Record {
        Record {
            at,
            oldest_open: self.oldest_open.min(at),
            allowance: self.request.lease,
            ..Record::default()
        }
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
        let mut writers =
            Vec::from_iter(attempts.filter_map(|it| attempt::writer(self.history, it)));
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
