//! Waiting for a lock, or for a change to it.

use beehive_rules::inspection::listing;
use beehive_rules::leases::terms::{self, Terms};
use beehive_rules::limits::Checked;
use beehive_rules::{Holder, Token};

use super::Allowed::OnLockAt;
use super::args::Args;
use super::views;
use crate::board;
use crate::engine::access::Level;
use crate::engine::{Call, Patience, Rules};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::transaction::MayCommit;
use crate::store::{Annotation, StoredLock};

export! {
    super::serve;
    OnLockAt(Level::User) => [acquire, lock, request, await_turn],
    OnLockAt(Level::Monitor) => [watch],
}

/// [`Args::terms`] with `if_held`, `shared`, `permits`, `weight` and `keep_alive`.
fn read_terms(args: &mut Args, annotation: &Annotation) -> Checked<Terms> {
    let exclusive = args.terms(annotation)?;
    let if_held = terms::if_held(&args.word("if_held")?)?;
    let mode = terms::mode(args.required("shared")?, args.optional("permits"))?;
    let is_kept_alive: bool = args.required("keep_alive")?;
    Ok(Terms {
        if_held,
        mode: terms::weighted(mode, args.required("weight")?)?,
        keeper: is_kept_alive.then(|| board::get().connection()),
        ..exclusive
    })
}

fn acquire(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    wait_for(args, &name, None)
}

fn lock(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    let permission = args.may_commit("beehive_lock", "beehive_acquire")?;
    let _only_for_output: Option<Token> = args.optional("token");
    wait_for(args, &name, Some(permission))
}

fn wait_for(args: &mut Args, name: &str, may_commit: Option<MayCommit>) -> Result<Option<Token>> {
    let annotation = args.annotation()?;
    let terms = read_terms(args, &annotation)?;
    let wait = args.wait();
    Call::writing(|call| {
        call.annotation = annotation;
        if let Some(permission) = may_commit {
            call.begin_committing(permission);
        }
        Ok(call.take(name, &terms, Patience::of(wait))?.token())
    })
}

fn request(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    let annotation = args.annotation()?;
    let terms = read_terms(args, &annotation)?;
    Call::writing(|call| {
        call.annotation = annotation;
        call.request(&name, &terms)
    })
}

fn await_turn(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    let caller = args.caller()?;
    let patience = args.patience();
    Call::writing(|call| call.take_up(&name, &caller, patience))
}

fn watch(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    let seen = args.optional("token");
    let patience = args.patience();
    let rows = args.rows();
    Call::reading(|call| {
        let watch = |lock: &StoredLock, _| listing::watch(lock, seen);
        call.decide_by(&name, &Holder::default(), patience, Rules::new(&watch))?;
        call.with_lock(&name, |lock| views::push_lock(&rows, lock));
        Ok(())
    })
}
