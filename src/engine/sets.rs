//! Taking several locks in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use beehive_rules::Token;
use beehive_rules::leases::acquire;
use beehive_rules::leases::terms::Terms;

use super::{Call, Patience, Rules};
use crate::error::Result;
use crate::store::StoredLock;

impl Call {
    /// Takes all of the locks or none. Every caller takes them in one order, so that none can wait
    /// for another in a circle.
    pub fn take_all(
        &mut self,
        names: &BTreeSet<Rc<str>>,
        terms: &Terms,
        patience: Patience,
    ) -> Result<bool> {
        if patience == Patience::Try && is_any_refused(self, names, terms)? {
            return Ok(false);
        }
        self.all_or_nothing(|call| take_each(call, names, terms, patience))
    }

    /// Renews those of the locks that the caller holds, and tries the others in turn until it has
    /// `most`. Answers with all that it holds, in the order of `names`.
    pub fn take_any<'a>(
        &mut self,
        names: &'a [Rc<str>],
        most: usize,
        terms: &Terms,
    ) -> Result<Vec<(&'a Rc<str>, Token)>> {
        let mut held = BTreeMap::new();
        for name in BTreeSet::from_iter(names) {
            let renew = |lock: &StoredLock| acquire::acquire_if_held(lock, terms);
            let renewed = self.decide(name, &terms.holder, renew)?;
            held.extend(renewed.map(|token| (name, token)));
        }
        for name in names {
            if held.len() < most && !held.contains_key(name) {
                let token = self.take(name, terms, Patience::Try)?.token();
                held.extend(token.map(|token| (name, token)));
            }
        }
        Ok(Vec::from_iter(
            names.iter().filter_map(|name| held.remove_entry(name)),
        ))
    }
}

/// Looks before anything is written, so that a refusal takes over no expired hold on its way.
fn is_any_refused(call: &mut Call, names: &BTreeSet<Rc<str>>, terms: &Terms) -> Result<bool> {
    for name in names {
        let rehearse = |lock: &StoredLock, _| acquire::rehearse(lock, terms);
        let waited = call.decide_by(name, &terms.holder, Patience::Try, Rules::new(&rehearse))?;
        if !waited.answer.unwrap_or(false) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn take_each(
    call: &mut Call,
    names: &BTreeSet<Rc<str>>,
    terms: &Terms,
    patience: Patience,
) -> Result<bool> {
    let mut before_last_sleep = 0;
    for (position, name) in names.iter().enumerate() {
        let waited = call.take(name, terms, patience)?;
        if waited.token().is_none() {
            return Ok(false);
        }
        if waited.has_slept {
            before_last_sleep = position;
        }
    }
    // The locks taken before a wait are renewed, so that every lease starts now.
    for name in names.iter().take(before_last_sleep) {
        call.take(name, terms, patience)?;
    }
    Ok(true)
}
