//! Several locks in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use beehive_rules::acquire::{self, Terms};
use beehive_rules::limits::{self, BadArgument};

use super::args::{self, Args};
use crate::engine::access::Level;
use crate::engine::{Patience, Session};
use crate::error::Result;
use crate::pg::backend;
use crate::pg::function::export;
use crate::store::StoredLock;

export!(super::serve: acquire_all, acquire_any);

fn acquire_all(args: &mut Args) -> Result<bool> {
    // Every caller takes them in one order, so that none can wait for another in a circle.
    let names = BTreeSet::from_iter(args.names()?);
    let (caller, lease, wait) = (args.node()?, args.lease()?, args.wait());
    let (caller, mode) = (
        args.thread(caller)?,
        limits::mode(args.required("shared")?, None)?,
    );
    let remarks = args.description()?;
    let terms = Terms {
        mode,
        ..args::exclusive(caller, lease, &remarks)
    };
    Session::writing(Level::User, |session| {
        session.remarks = remarks;
        let patience = Patience::of(wait);
        if patience == Patience::Try && is_any_refused(session, &names, &terms)? {
            return Ok(false);
        }
        session.all_or_nothing(|session| take_each(session, &names, &terms, patience))
    })
}

/// Looks before anything is written, so that a refusal takes over no expired hold on its way.
fn is_any_refused(session: &mut Session, names: &BTreeSet<Rc<str>>, terms: &Terms) -> Result<bool> {
    for name in names {
        let rehearse = |lock: &StoredLock, _| acquire::rehearse(lock, terms);
        if !session
            .decide(name, &terms.holder, Patience::Try, rehearse)?
            .answer
            .unwrap_or(false)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn take_each(
    session: &mut Session,
    names: &BTreeSet<Rc<str>>,
    terms: &Terms,
    patience: Patience,
) -> Result<bool> {
    let mut before_last_sleep = 0;
    for (position, name) in names.iter().enumerate() {
        let outcome = session.take(name, terms, patience)?;
        if outcome.token().is_none() {
            return Ok(false);
        }
        if outcome.has_slept {
            before_last_sleep = position;
        }
    }
    // Their leases start now, and not before the wait.
    for name in names.iter().take(before_last_sleep) {
        session.take(name, terms, patience)?;
    }
    Ok(true)
}

fn acquire_any(args: &mut Args) -> Result<()> {
    let (names, caller) = (args.names()?, args.node()?);
    let most = usize::try_from(args.required::<i32>("max_count")?)
        .ok()
        .filter(|most| *most > 0);
    let most = most.ok_or_else(|| BadArgument::new("max_count must be at least 1"))?;
    let (lease, caller, remarks) = (args.lease()?, args.thread(caller)?, args.description()?);
    let terms = args::exclusive(caller, lease, &remarks);
    let rows = args.rows();

    Session::writing(Level::User, |session| {
        session.remarks = remarks;
        let mut held = BTreeMap::new();
        for name in BTreeSet::from_iter(&names) {
            let renewed = session.in_turn(name, &terms.holder, |lock| {
                acquire::acquire_if_held(lock, &terms)
            })?;
            held.extend(renewed.map(|token| (name, token)));
        }
        for name in &names {
            if held.len() < most && !held.contains_key(name) {
                let token = session.take(name, &terms, Patience::Try)?.token();
                held.extend(token.map(|token| (name, token)));
            }
        }
        for (name, token) in names.iter().filter_map(|name| held.remove_entry(name)) {
            backend::with_scratch_memory(|| rows.push(&[(**name).into(), token.into()]));
        }
        Ok(())
    })
}
