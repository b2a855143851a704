//! Making a request, and waiting until its turn has come.

use std::cell::Cell;
use std::rc::Rc;

use beehive_rules::leases::terms::Terms;
use beehive_rules::leases::{acquire, request};
use beehive_rules::queue::waits;
use beehive_rules::{Holder, Plan, Stop, Token, paths};

use super::{Call, Patience, Rules};
use crate::board;
use crate::error::Result;
use crate::store::StoredLock;

impl Call {
    /// Joins the lock's queue.
    pub fn request(&mut self, name: &str, terms: &Terms) -> Result<()> {
        self.decide(name, &terms.holder, |lock| {
            let is_blocked = || matches!(acquire::rehearse(lock, terms), Err(Stop::Blocked(_)));
            Ok(waits::mark(request::request(lock, terms)?, is_blocked))
        })
    }

    /// Turns the caller's request for a lock or a path into a hold. If the patience runs out, the
    /// request keeps its place.
    pub fn take_up(
        &mut self,
        name: &Rc<str>,
        caller: &Holder,
        patience: Patience,
    ) -> Result<Option<Token>> {
        let connection = board::get().connection();
        let path_lease = Cell::new(None);
        let take_up = |lock: &StoredLock, _| {
            path_lease.set(paths::requested_lease(lock, name, caller));
            match path_lease.get() {
                Some(_) => Ok(Plan::answer(None)),
                None => request::take_up(lock, caller, connection),
            }
        };
        let clear = |lock: &StoredLock, rows| request::clear(lock, caller, rows);
        let keep_place = |lock: &StoredLock| request::keep_place(lock, caller);
        let rules = Rules::new(&take_up)
            .clearing(&clear)
            .at_timeout(&keep_place);
        let token = self.decide_by(name, caller, patience, rules)?.token();
        let Some(lease) = path_lease.get() else {
            return Ok(token);
        };
        let terms = Terms::exclusive(caller.clone(), None, lease);
        let token = match self.await_path(name, &terms, true, patience)?.answer {
            // The request has gone, or has become a hold through another connection.
            Ok(None) => return self.take_up(name, caller, patience),
            answer => answer.ok().flatten(),
        };
        if token.is_none() {
            self.decide(name, caller, |lock| Ok(keep_place(lock)))?;
        }
        Ok(token)
    }
}
