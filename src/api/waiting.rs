//! Waiting for a lock, or for a change to it.

use std::cell::Cell;
use std::rc::Rc;

use beehive_rules::inspection::listing;
use beehive_rules::leases::request;
use beehive_rules::leases::terms::{self, Terms};
use beehive_rules::limits::Checked;
use beehive_rules::{Holder, Plan, Token, paths};

use super::Allowed::OnLockAt;
use super::args::Args;
use super::views;
use crate::board;
use crate::engine::access::Level;
use crate::engine::{Call, Patience, Rules};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::transaction::MayCommit;
use crate::store::StoredLock;

export! {
    super::serve;
    OnLockAt(Level::User) => [acquire, lock, request, await_turn],
    OnLockAt(Level::Monitor) => [watch],
}

/// Reads `if_held`, `shared`, `permits` and `keep_alive`.
fn refine(args: &mut Args, terms: Terms) -> Checked<Terms> {
    Ok(Terms {
        if_held: terms::if_held(&args.word("if_held")?)?,
        mode: terms::mode(args.required("shared")?, args.optional())?,
        keeper: (args.required::<bool>("keep_alive")?).then(|| board::get().connection()),
        ..terms
    })
}

/// Reads `weight`.
fn weigh(args: &mut Args, terms: Terms) -> Checked<Terms> {
    let mode = terms::weighted(terms.mode, args.required("weight")?)?;
    Ok(Terms { mode, ..terms })
}

fn acquire(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    wait_for(args, &name, None)
}

fn lock(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    let permission = args.may_commit("beehive_lock", "beehive_acquire")?;
    wait_for(args, &name, Some(permission))
}

fn wait_for(
    args: &mut Args,
    name: &Rc<str>,
    may_commit: Option<MayCommit>,
) -> Result<Option<Token>> {
    let ((terms, annotation), wait) = (args.terms()?, args.wait());
    let terms = refine(args, terms)?;
    if may_commit.is_some() {
        let _only_for_output: Option<Token> = args.optional();
    }
    let terms = weigh(args, terms)?;
    Call::writing(|call| {
        call.annotation = annotation;
        if let Some(permission) = may_commit {
            call.begin_committing(permission);
        }
        Ok(call.take(name, &terms, Patience::of(wait))?.token())
    })
}

fn request(args: &mut Args) -> Result<()> {
    let (name, (terms, annotation)) = (args.name()?, args.terms()?);
    let terms = refine(args, terms)?;
    let terms = weigh(args, terms)?;
    Call::writing(|call| {
        call.annotation = annotation;
        call.decide(&name, &terms.holder, |lock| request::request(lock, &terms))
    })
}

fn await_turn(args: &mut Args) -> Result<Option<Token>> {
    let (name, caller, wait) = (args.name()?, args.node()?, args.wait());
    let caller = args.thread(caller)?;
    Call::writing(|call| {
        let (patience, connection) = (Patience::of(wait), board::get().connection());
        let path_lease = Cell::new(None);
        let take_up = |lock: &StoredLock, _| {
            path_lease.set(paths::requested_lease(lock, &name, &caller));
            match path_lease.get() {
                Some(_) => Ok(Plan::answer(None)),
                None => request::take_up(lock, &caller, connection),
            }
        };
        let clear = |lock: &StoredLock, rows| request::clear(lock, &caller, rows);
        let keep_place = |lock: &StoredLock| request::keep_place(lock, &caller);
        let rules = Rules::new(&take_up)
            .clearing(&clear)
            .at_timeout(&keep_place);
        let token = call.decide_by(&name, &caller, patience, rules)?.token();
        let Some(lease) = path_lease.get() else {
            return Ok(token);
        };
        let terms = Terms::exclusive(caller.clone(), None, lease);
        let token = call.take_path(&name, &terms, patience)?;
        if token.is_none() {
            call.decide(&name, &caller, |lock| Ok(keep_place(lock)))?;
        }
        Ok(token)
    })
}

fn watch(args: &mut Args) -> Result<()> {
    let (name, seen, wait) = (args.name()?, args.optional(), args.wait());
    let rows = args.rows();
    Call::reading(|call| {
        let watch = |lock: &StoredLock, _| listing::watch(lock, seen);
        call.decide_by(
            &name,
            &Holder::default(),
            Patience::of(wait),
            Rules::new(&watch),
        )?;
        call.with_lock(&name, |lock| views::push_lock(&rows, lock));
        Ok(())
    })
}
