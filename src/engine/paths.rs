//! Taking paths, and keeping their intents in step with their claims.
//!
//! Only the grant of a path holds several names' mutexes: its ancestors' from the top down, and then
//! its own. Each of those names is longer than the one before, so no two grants wait for each other.

use std::rc::Rc;

use beehive_rules::acquire::{self, Terms};
use beehive_rules::intent::{self, Takeover};
use beehive_rules::path::{self, Hurdle};
use beehive_rules::{
    BATCH_ROWS, Change, Entry, Holder, Lane, Micros, Obstacle, Outcome, Stop, Token, invariants,
    request,
};

use super::call::are_still_expired;
use super::{Call, Patience, Rules};
use crate::error::{Error, Result};
use crate::pg::backend;
use crate::store::{Named, StoredLock};

/// The claim on a path that a call has ended.
pub(super) struct EndedPath {
    claim: Entry,
    /// No rollback can bring the claim back.
    is_final: bool,
}

impl EndedPath {
    #[cold]
    pub(super) fn by(change: &Change, claim: &Entry) -> Self {
        Self {
            claim: claim.clone(),
            is_final: matches!(change, Change::Discard(_)),
        }
    }
}

impl Call {
    /// Answers with the token, or with none and nothing changed once the patience has run out.
    pub fn take_path(
        &mut self,
        name: &Rc<str>,
        terms: &Terms,
        patience: Patience,
    ) -> Result<Option<Token>> {
        if !name.contains('/') {
            return Ok(self.take(name, terms, patience)?.token());
        }
        match self.pursue(name, terms, patience)? {
            Pursuit::Done(token) => Ok(token),
            Pursuit::NeedsRequest => {
                // The request keeps the call's place in the queues of the path and of each
                // ancestor, and must not outlast the call.
                let mut token = None;
                self.all_or_nothing(|call| {
                    while call.request_path(name, terms, patience)? {
                        if let Pursuit::Done(answer) = call.pursue(name, terms, patience)? {
                            token = answer;
                            break;
                        }
                    }
                    Ok(token.is_some())
                })?;
                Ok(token)
            }
        }
    }

    /// [`Self::take_path`] for a caller's request, which gets another `lease` if it is not granted.
    pub fn await_path(
        &mut self,
        name: &Rc<str>,
        caller: &Holder,
        lease: Micros,
        patience: Patience,
    ) -> Result<Option<Token>> {
        let terms = Terms::exclusive(caller.clone(), None, lease);
        match self.pursue(name, &terms, patience)? {
            Pursuit::Done(Some(token)) => Ok(Some(token)),
            Pursuit::Done(None) => {
                self.decide(name, caller, |lock| Ok(request::keep_place(lock, caller)))?;
                Ok(None)
            }
            Pursuit::NeedsRequest => self.take_path(name, &terms, patience),
        }
    }

    /// Joins the path's queue, and answers whether that was done before the patience ran out.
    pub fn request_path(
        &mut self,
        name: &Rc<str>,
        terms: &Terms,
        patience: Patience,
    ) -> Result<bool> {
        let request = |lock: &StoredLock, _| path::request(lock, name, terms);
        let waited = self.decide_by(name, &terms.holder, patience, Rules::new(&request))?;
        if let Ok(Some(request)) = &waited.answer {
            for ancestor in path::ancestors(name) {
                self.decide(ancestor, &terms.holder, |_| Ok(intent::enqueue(request)))?;
            }
        }
        Ok(waited.answer.is_ok())
    }

    /// Waits at each lock that stops the caller, until none does.
    fn pursue(&mut self, name: &Rc<str>, terms: &Terms, patience: Patience) -> Result<Pursuit> {
        loop {
            let hurdle = match self.grant_path(name, terms) {
                Ok(token) => return Ok(Pursuit::Done(token)),
                Err(hurdle) if !hurdle.needs_request || patience == Patience::Try => hurdle,
                Err(_) => return Ok(Pursuit::NeedsRequest),
            };
            let ancestor = (hurdle.ancestor).and_then(|depth| path::ancestors(name).nth(depth));
            let passes =
                |lock: &StoredLock, _| Ok(path::passes(lock, terms, hurdle)?.map(|()| None));
            let clear = |lock: &StoredLock, rows| acquire::clear(lock, terms, rows);
            let grant = |call: &Self| {
                let token = call.grant_path(name, terms).ok().flatten();
                (token, token.is_some())
            };
            let rules = Rules::new(&passes).clearing(&clear).granting(&grant);
            let lock = ancestor.unwrap_or(name);
            match self.decide_by(lock, &terms.holder, patience, rules)?.answer {
                Ok(None) => {}
                answer => return Ok(Pursuit::Done(answer.ok().flatten())),
            }
        }
    }

    /// Decides for the path and its ancestors at once, and writes all the plans or none.
    fn grant_path(&self, name: &Rc<str>, terms: &Terms) -> Result<Option<Token>, Hurdle> {
        loop {
            backend::check_for_interrupts();
            let store = self.store();
            let ancestors = Vec::from_iter(path::ancestors(name).map(|name| store.lock(name)));
            let own = store.lock(name);
            let grant = path::acquire(&ancestors, &own, name, terms)?;
            if let Err(violation) = invariants::check_path(name, &grant) {
                let name = name.clone();
                Error::Violation { name, violation }.raise();
            }

            // The nodes' mutexes are taken in one go, so that they are taken in their order.
            let expired = grant
                .ancestors
                .iter()
                .flat_map(|plan| plan.expired_claims());
            let expired = expired.chain(grant.own.expired_claims());
            own.hold_off_heartbeats(expired.map(|claim| &*claim.holder.node));
            let mut steps = ancestors.iter().zip(&grant.ancestors);
            if !steps.all(|(lock, plan)| are_still_expired(lock, plan))
                || !are_still_expired(&own, &grant.own)
            {
                continue;
            }

            const HELD_OFF: &str = "no heartbeat saves a claim while heartbeats are held off";
            let token = self.apply(&own, &terms.holder, grant.own).expect(HELD_OFF);
            for (lock, plan) in ancestors.iter().zip(grant.ancestors) {
                self.apply(lock, &terms.holder, plan).expect(HELD_OFF);
            }
            drop((own, ancestors));
            self.remove_intents();
            return Ok(token);
        }
    }

    /// Ends the expired paths below a lock, each under its own mutex, unless one is live after all.
    #[cold]
    pub(super) fn take_over_paths(&self, name: &str, takeover: &Takeover) -> Result<(), Obstacle> {
        for lane in Lane::INTENTS {
            let mut after = None;
            loop {
                let intents = self.with_lock(name, |lock| lock.batch(lane, after, BATCH_ROWS));
                let Some(last) = intents.last() else { break };
                after = Some(last.place);
                for row in intents.iter().filter(|row| takeover.concerns(row)) {
                    self.take_over_path(name, row, takeover)?;
                }
            }
        }
        Ok(())
    }

    fn take_over_path(&self, name: &str, row: &Entry, takeover: &Takeover) -> Result<(), Obstacle> {
        let taker = &takeover.taker;
        let below = row.path.as_ref().map_or(name, |path| &path.name);
        let has_claim = loop {
            let applied = self.with_lock(below, |lock| {
                intent::take_over(lock, row, takeover).map(|plan| self.apply(lock, taker, plan))
            });
            match applied {
                Ok(Some(has_claim)) => break has_claim,
                Err(Stop::Blocked(obstacle)) => return Err(obstacle),
                Ok(None) => {}
                Err(stop) => unreachable!("a takeover is only ever blocked, and not {stop:?}"),
            }
        };
        if !has_claim {
            self.with_lock(name, |lock| {
                let rows = Vec::from_iter(lock.fetch(row.id));
                self.apply(lock, taker, intent::remove(rows, false))
            });
        }
        Ok(())
    }

    /// Removes the intents of the paths that the call has ended. It must hold no mutex.
    #[inline]
    pub(super) fn remove_intents(&self) {
        if !self.ended_paths.borrow().is_empty() {
            (self.ended_paths.take().iter()).for_each(|ended| self.remove_intents_of(ended));
        }
    }

    fn remove_intents_of(&self, EndedPath { claim, is_final }: &EndedPath) {
        let name = claim.path.as_ref().map_or("", |path| &path.name);
        for ancestor in path::ancestors(name) {
            self.with_lock(ancestor, |lock| {
                let plan = intent::remove(lock.intent_for(claim), *is_final);
                self.apply(lock, &claim.holder, plan)
            });
        }
    }

    /// Removes an old intent for the cleanup, if its claim has gone for good. That happens when an
    /// error comes after the claim was discarded and before the intent was. Answers whether the
    /// intent was removed, or none if it was skipped, as when another backend has a mutex.
    #[cold]
    pub(super) fn remove_if_stray(&self, candidate: &Named, may_wait: bool) -> Option<bool> {
        let (store, (_, row)) = (self.store(), candidate);
        let below = (row.path.as_ref()?.name.clone(), row.clone());
        let lock = store.lock_row(&below, may_wait)?;
        lock.see_from_outside();
        if intent::claim(&lock, row).is_some() {
            return Some(false);
        }
        drop(lock);
        let lock = store.lock_row(candidate, may_wait)?;
        let stray = lock.fetch(row.id).filter(Entry::is_settled)?;
        let mut plan = intent::remove(vec![stray], true);
        plan.outcome = Outcome::CleanedUp;
        self.apply(&lock, &row.holder, plan.map(|()| true))
    }
}

enum Pursuit {
    Done(Option<Token>),
    /// The caller has to wait, and has no place in the path's queue yet.
    NeedsRequest,
}
