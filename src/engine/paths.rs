//! Taking and requesting paths.
//!
//! Only the grant of a path holds several names' mutexes: its ancestors' from the top down, and then
//! its own. Each of those names is longer than the one before, so no two grants wait for each other.

use std::rc::Rc;

use beehive_rules::leases::acquire;
use beehive_rules::leases::terms::Terms;
use beehive_rules::paths::{self, Grant, intent};
use beehive_rules::queue::waits;
use beehive_rules::{Holder, Plan, Stop, Token, invariants};

use super::call::are_still_expired;
use super::decide::{Attempt, Stopped};
use super::wait::{Wait, Waited};
use super::{Call, Patience};
use crate::board::{self, Target};
use crate::error::{Error, Result};
use crate::pg::backend;
use crate::store::StoredLock;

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
        Ok(self.await_path(name, terms, false, patience)?.token())
    }

    /// Joins the path's queue.
    pub fn request_path(&mut self, name: &Rc<str>, terms: &Terms) -> Result<()> {
        if !name.contains('/') {
            return self.request(name, terms);
        }
        let is_blocked = self.is_path_blocked(name, terms);
        let added = self.decide(name, &terms.holder, |lock| {
            Ok(waits::mark(paths::request(lock, name, terms)?, || {
                is_blocked
            }))
        })?;
        if let Some(request) = added {
            for ancestor in paths::ancestors(name) {
                self.decide(ancestor, &terms.holder, |_| Ok(intent::enqueue(&request)))?;
            }
        }
        Ok(())
    }

    fn is_path_blocked(&self, name: &Rc<str>, terms: &Terms) -> bool {
        let ancestors = Vec::from_iter(paths::ancestors(name).map(|name| self.store().lock(name)));
        let grant = paths::acquire(&ancestors, &self.store().lock(name), name, terms, None);
        grant.is_err_and(|hurdle| matches!(hurdle.stop, Stop::Blocked(_)))
    }

    /// Waits for the path. If it `needs_request`, the answer is none once the caller's request has gone.
    pub(super) fn await_path(
        &mut self,
        name: &Rc<str>,
        terms: &Terms,
        needs_request: bool,
        patience: Patience,
    ) -> Result<Waited<Option<Token>>> {
        let wait = Wait::new(Target::Path, name, &terms.holder, patience);
        let attempt = |call: &Self| call.attempt_path(&wait, name, terms, needs_request);
        let clear = |lock: &StoredLock, rows| acquire::clear(lock, terms, rows);
        wait.until(self, |call| call.look(&wait, &attempt, Some(&clear)))
    }

    /// Decides for the path and its ancestors at once.
    pub(super) fn attempt_path<'a>(
        &self,
        wait: &Wait,
        name: &'a Rc<str>,
        terms: &Terms,
        needs_request: bool,
    ) -> Attempt<'a, Option<Token>> {
        backend::check_for_interrupts();
        let ancestors = Vec::from_iter(paths::ancestors(name).map(|name| self.store().lock(name)));
        let own = self.store().lock(name);
        if needs_request && paths::requested_lease(&own, name, &terms.holder).is_none() {
            return Ok(Some(None));
        }
        let grant =
            paths::acquire(&ancestors, &own, name, terms, wait.ticket.get()).map_err(|hurdle| {
                wait.ticket.set(hurdle.ticket);
                let ancestor =
                    (hurdle.ancestor).and_then(|depth| paths::ancestors(name).nth(depth));
                Stopped {
                    at: ancestor.unwrap_or(name),
                    stop: hurdle.stop,
                }
            })?;
        let answer = self.write_path(&ancestors, &own, &terms.holder, grant);
        drop((own, ancestors));
        self.remove_intents();
        Ok(answer)
    }

    /// [`Self::apply`] for all the plans of a grant, or for none.
    fn write_path(
        &self,
        ancestors: &[StoredLock],
        own: &StoredLock,
        caller: &Holder,
        grant: Grant,
    ) -> Option<Option<Token>> {
        if let Err(violation) = invariants::check_path(own.name, &grant) {
            let name = own.name.into();
            Error::Violation { name, violation }.raise();
        }
        // The nodes' mutexes are taken in one go, so that they are taken in their order.
        let expired = (grant.ancestors.iter()).flat_map(Plan::expired_stakes);
        if expired.chain(grant.own.expired_stakes()).next().is_some() {
            let nodes = grant.ancestors.iter().flat_map(Plan::nodes_read);
            own.hold_off_heartbeats(nodes.chain(grant.own.nodes_read()));
        }
        let mut steps = ancestors.iter().zip(&grant.ancestors);
        if !steps.all(|(lock, plan)| are_still_expired(lock, plan)) {
            return None;
        }
        board::get().wake_holder(own.key, caller);
        let token = self.apply(own, caller, grant.own)?;
        for (lock, plan) in ancestors.iter().zip(grant.ancestors) {
            (self.apply(lock, caller, plan)).expect("heartbeats are held off");
        }
        Some(token)
    }
}
