//! Asking for a hold. Every call that takes a lock comes through here.

use beehive_rules::leases::acquire;
use beehive_rules::leases::terms::Terms;
use beehive_rules::{Counter, Holder, Token};

use super::wait::Waited;
use super::{Call, Patience, Rules};
use crate::board;
use crate::error::Result;
use crate::store::StoredLock;

impl Call {
    pub fn take(
        &mut self,
        name: &str,
        terms: &Terms,
        patience: Patience,
    ) -> Result<Waited<Option<Token>>> {
        if patience == Patience::Try && self.plain_rival(name, &terms.holder).is_some() {
            board::get().count(Counter::Refusals);
            return Ok(Waited {
                answer: Ok(None),
                has_slept: false,
            });
        }
        let decide = |lock: &StoredLock, ticket| acquire::acquire(lock, terms, ticket);
        let clear = |lock: &StoredLock, rows| acquire::clear(lock, terms, rows);
        self.decide_by(
            name,
            &terms.holder,
            patience,
            Rules::new(&decide).clearing(&clear),
        )
    }

    /// The other holder that has the lock exclusively, if the hold's row alone shows that it is
    /// live. This, the commonest refusal, needs no mutex, so a crowd of contenders cannot delay the
    /// holder.
    pub(super) fn plain_rival(&self, name: &str, caller: &Holder) -> Option<Holder> {
        let hold = self.store().bookmarked_hold(name, board::key_of(name))?;
        acquire::is_plainly_taken(&board::get().clock(), &hold, caller).then_some(hold.holder)
    }
}
