//! Several locks in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use beehive_rules::leases::acquire;
use beehive_rules::leases::terms::{self, Terms};
use beehive_rules::limits::BadArgument;

use super::args::{self, Args};
use crate::engine::access::Level;
use crate::engine::{Call, Patience, Rules};
use crate::error::Result;
use crate::pg::function::export;
use crate::store::StoredLock;

export!(super::serve; super::Allowed::At(Level::User) => [acquire_all, acquire_any]);

fn acquire_all(args: &mut Args) -> Result<bool> {
    // Every caller takes them in one order, so that none can wait for another in a circle.
    let names = BTreeSet::from_iter(args.names()?);
    let (caller, lease, wait) = (args.node()?, args.lease()?, args.wait());
    let (caller, mode) = (
        args.thread(caller)?,
        terms::mode(args.required("shared")?, None)?,
    );
    let annotation = args.description()?;
    let terms = Terms {
        mode,
        ..args::exclusive(caller, lease, &annotation)
    };
    Call::writing(|call| {
        call.annotation = annotation;
        let patience = Patience::of(wait);
        if patience == Patience::Try && is_any_refused(call, &names, &terms)? {
            return Ok(false);
        }
        call.all_or_nothing(|call| take_each(call, &names, &terms, patience))
    })
}

/// Looks before anything is written, so that a refusal takes over no expired hold on its way.
fn is_any_refused(call: &mut Call, names: &BTreeSet<Rc<str>>, terms: &Terms) -> Result<bool> {
    for name in names {
        let rehearse = |lock: &StoredLock, _| acquire::rehearse(lock, terms);
        if !call
            .decide_by(name, &terms.holder, Patience::Try, Rules::new(&rehearse))?
            .answer
            .unwrap_or(false)
        {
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

fn acquire_any(args: &mut Args) -> Result<()> {
    let (names, caller) = (args.names()?, args.node()?);
    let most = usize::try_from(args.required::<i32>("max_count")?)
        .ok()
        .filter(|most| *most > 0);
    let most = most.ok_or_else(|| BadArgument::new("max_count must be at least 1"))?;
    let (lease, caller, annotation) = (args.lease()?, args.thread(caller)?, args.description()?);
    let terms = args::exclusive(caller, lease, &annotation);
    let rows = args.rows();

    Call::writing(|call| {
        call.annotation = annotation;
        let mut held = BTreeMap::new();
        for name in BTreeSet::from_iter(&names) {
            let renewed = call.decide(name, &terms.holder, |lock| {
                acquire::acquire_if_held(lock, &terms)
            })?;
            held.extend(renewed.map(|token| (name, token)));
        }
        for name in &names {
            if held.len() < most && !held.contains_key(name) {
                let token = call.take(name, &terms, Patience::Try)?.token();
                held.extend(token.map(|token| (name, token)));
            }
        }
        for (name, token) in names.iter().filter_map(|name| held.remove_entry(name)) {
            rows.push(&[(**name).into(), token.into()]);
        }
        Ok(())
    })
}
