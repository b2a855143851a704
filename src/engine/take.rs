//! Asking for a hold. Every call that takes a lock comes through here.

use beehive_rules::acquire::{self, Terms};
use beehive_rules::{Counter, Token};

use super::wait::Outcome;
use super::{Patience, Session};
use crate::board;
use crate::error::Result;

impl Session {
    pub fn take(
        &mut self,
        name: &str,
        terms: &Terms,
        patience: Patience,
    ) -> Result<Outcome<Option<Token>>> {
        if patience == Patience::Try && self.is_plainly_taken(name, terms) {
            board::get().count(Counter::Refusals);
            let (answer, has_slept) = (Ok(None), false);
            return Ok(Outcome { answer, has_slept });
        }
        self.decide(name, &terms.holder, patience, |lock, ticket| {
            acquire::acquire(lock, terms, ticket)
        })
    }

    /// The commonest refusal needs no mutex, so a crowd of contenders cannot delay the holder.
    fn is_plainly_taken(&self, name: &str, terms: &Terms) -> bool {
        let hold = self.store().sole_hold(name);
        hold.is_some_and(|hold| {
            acquire::is_plainly_taken(&board::get().clock(), &hold, &terms.holder)
        })
    }
}
