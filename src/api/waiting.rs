//! The queue.

use std::rc::Rc;

use beehive_rules::acquire::Terms;
use beehive_rules::limits::{self, Checked};
use beehive_rules::{Holder, Token, listing, request};

use super::args::Args;
use super::views;
use crate::board;
use crate::engine::access::Level;
use crate::engine::{Patience, Session, guards};
use crate::error::{Error, Result};
use crate::pg::function::export;

export!(super::serve: acquire, lock, request, await_turn, watch);

/// `if_held`, `shared`, `permits` and `keep_alive`.
fn refine(args: &mut Args, terms: Terms) -> Checked<Terms> {
    Ok(Terms {
        if_held: limits::if_held(&args.word("if_held")?)?,
        mode: limits::mode(args.required("shared")?, args.optional())?,
        keeper: (args.required::<bool>("keep_alive")?).then(|| board::get().connection),
        ..terms
    })
}

fn acquire(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    wait_for(args, &name)
}

fn lock(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    // A commit would end the guard, and leave the rest of the caller's work unguarded.
    if !args.may_commit() || guards::exist() {
        return Err(Error::InTransactionBlock);
    }
    wait_for(args, &name)
}

fn wait_for(args: &mut Args, name: &Rc<str>) -> Result<Option<Token>> {
    let ((terms, remarks), wait) = (args.terms()?, args.wait());
    let terms = refine(args, terms)?;
    Session::writing(Level::User, |session| {
        session.remarks = remarks;
        if args.may_commit() {
            session.begin_committing();
        }
        Ok(session.take(name, &terms, Patience::of(wait))?.token())
    })
}

fn request(args: &mut Args) -> Result<()> {
    let (name, (terms, remarks)) = (args.name()?, args.terms()?);
    let terms = refine(args, terms)?;
    Session::writing(Level::User, |session| {
        session.remarks = remarks;
        session.in_turn(&name, &terms.holder, |lock| request::request(lock, &terms))
    })
}

fn await_turn(args: &mut Args) -> Result<Option<Token>> {
    let (name, caller, wait) = (args.name()?, args.node()?, args.wait());
    let caller = args.thread(caller)?;
    Session::writing(Level::User, |session| {
        let (patience, connection) = (Patience::of(wait), board::get().connection);
        let outcome = session.decide_or(
            &name,
            &caller,
            patience,
            |lock, _| request::take_up(lock, &caller, connection),
            |lock| request::keep_place(lock, &caller),
        )?;
        Ok(outcome.token())
    })
}

fn watch(args: &mut Args) -> Result<()> {
    let (name, seen, wait) = (args.name()?, args.optional(), args.wait());
    let rows = args.rows();
    Session::reading(|session| {
        let patience = Patience::of(wait);
        session.decide(&name, &Holder::default(), patience, |lock, _| {
            listing::watch(lock, seen)
        })?;
        session.with_lock(&name, |lock| views::push_lock(&rows, lock));
        Ok(())
    })
}
