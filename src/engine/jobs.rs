//! Beginning and ending the attempts of jobs: first the hold, then its record in the history.

use std::rc::Rc;

use beehive_rules::jobs::claim::Claim;
use beehive_rules::jobs::hold::{self, Ending};
use beehive_rules::jobs::{Answer, cleanup, parse_run_name, recording};
use beehive_rules::leases::terms::Terms;
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Holder, Lock, Micros, TokenCheck};

use super::evict::{self, Evicted};
use super::{Call, Patience};
use crate::error::{Error, Result};
use crate::store::{self, StoredLock};

/// How often, and when, a start asks for its lock.
pub struct Tries {
    pub count: u64,
    pub first_delay: Micros,
    pub retry_delay: Micros,
    /// For how long each waits. None is for ever.
    pub wait: Option<Micros>,
}

impl Call {
    /// Answers whether the caller has been granted the hold.
    pub fn start_job(&mut self, name: &str, terms: &Terms, tries: &Tries) -> Result<bool> {
        self.acquisition.begin();
        let is_granted = self.try_repeatedly(name, terms, tries);
        (self.acquisition).end(matches!(is_granted, Ok(false) | Err(Error::LockTimeout(_))));
        is_granted
    }

    fn try_repeatedly(&mut self, name: &str, terms: &Terms, tries: &Tries) -> Result<bool> {
        for earlier in 0..tries.count {
            if earlier > 0 {
                self.acquisition.has_to_wait();
            }
            self.delay(match earlier {
                0 => tries.first_delay,
                _ => tries.retry_delay.max(MILLISECOND),
            });
            let token = self.take(name, terms, Patience::of(tries.wait))?.token();
            if token.is_some() {
                self.record_start(name, terms);
                return Ok(true);
            }
            if earlier > 0 {
                store::refuse_to_hold_up_maintenance()?;
            }
        }
        Ok(false)
    }

    fn record_start(&self, name: &str, terms: &Terms) {
        if let Some(job) = terms.job.as_ref().filter(|job| job.is_permanent())
            && let Some(hold) = self.with_lock(name, |lock| lock.settled_exclusive_hold())
        {
            self.with_history(&job.name, |it| recording::record_start(it, name, &hold));
        }
    }

    /// Grants the attempt that is due, and evicts a frozen client whose transaction blocks that.
    pub fn claim(&self, job: &str, claim: &Claim) -> Answer {
        loop {
            let answer = self.decide_claim(job, claim);
            let evicted = evict::stalled(self, job, &claim.caller, &answer.obstacle);
            if answer.granted.is_some() || matches!(evicted, Evicted::NoneFor(_)) {
                return answer;
            }
        }
    }

    /// Ends the caller's attempt and records how. Answers whether the lock was the caller's and
    /// the record says what the caller does, or the call repeats the finish of a run.
    pub fn end_job(
        &mut self,
        name: &str,
        caller: &Holder,
        token: TokenCheck,
        ending: Ending,
        error: Option<Rc<str>>,
    ) -> Result<bool> {
        let end = |lock: &StoredLock| hold::end(lock, caller, token, ending);
        let ended = self.decide(name, caller, end)?;
        let Some(hold) = ended else {
            return Ok(match (ending, parse_run_name(name)) {
                (Ending::Success, Some((job, run))) => self.with_history(job, |history| {
                    recording::confirm_success(history, run, &caller.node, token)
                }),
                _ => false,
            });
        };
        Ok(recording::job_to_record(&hold, ending).is_none_or(|job| {
            self.with_history(&job.name, |it| {
                recording::record_end(it, name, &hold, ending, error)
            })
        }))
    }

    /// Deletes the job's history. False if an attempt may still be running.
    pub fn forget(&self, job: &str) -> bool {
        self.with_history(job, |history| {
            let may_forget = cleanup::may_forget(history);
            if may_forget {
                history.delete_all();
            }
            may_forget
        })
    }
}
