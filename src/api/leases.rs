//! Trying, renewing and unlocking.

use beehive_rules::limits::BadArgument;
use beehive_rules::{Holder, Token, guard, release, renew};

use super::args::{self, Args};
use crate::engine::access::Level;
use crate::engine::{Patience, Session, nodes};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;
use crate::settings;

export!(super::serve: node_id, try_acquire, renew, unlock, release, release_node, create, is_held, token);

fn node_id(_: &mut Args) -> Result<String> {
    match settings::node_id() {
        Some(id) => Ok(id.to_string()),
        None if settings::REQUIRE_NODE.get() => {
            let bad = BadArgument::new("node is required, since beehive.require_node is on");
            Err(bad
                .hint("Pass the node argument, or set beehive.node_id.")
                .into())
        }
        None => Ok(args::connection_id().to_string()),
    }
}

fn try_acquire(args: &mut Args) -> Result<bool> {
    let (name, (terms, remarks)) = (args.name()?, args.terms()?);
    Session::writing(Level::User, |session| {
        session.remarks = remarks;
        Ok(session
            .take(&name, &terms, Patience::Try)?
            .token()
            .is_some())
    })
}

fn renew(args: &mut Args) -> Result<Value<'static>> {
    let (name, caller, lease) = (args.name()?, args.node()?, args.lease()?);
    let (caller, token) = (args.thread(caller)?, args.token());
    Session::writing(Level::User, |session| {
        session.in_turn(&name, &caller, |lock| {
            renew::renew(lock, &caller, lease, token)
        })
    })
    .map(Value::Moment)
}

fn unlock(args: &mut Args) -> Result<()> {
    let (name, caller, token) = (args.name()?, args.caller()?, args.token());
    Session::writing(Level::User, |session| {
        session.in_turn(&name, &caller, |lock| release::unlock(lock, &caller, token))
    })
}

fn release(args: &mut Args) -> Result<bool> {
    let (name, caller, token) = (args.name()?, args.caller()?, args.token());
    Session::writing(Level::User, |session| {
        session.in_turn(&name, &caller, |lock| {
            release::release(lock, &caller, token)
        })
    })
}

fn release_node(args: &mut Args) -> Result<i64> {
    let node = args.node()?;
    Session::writing(Level::User, |session| {
        session.reason = Some("beehive_release_node".into());
        nodes::release(session, &node, &args::this_connection())
    })
}

fn create(args: &mut Args) -> Result<bool> {
    let name = args.name()?;
    Session::writing(Level::User, |session| {
        session.in_turn(&name, &Holder::default(), |lock| release::create(lock))
    })
}

fn is_held(args: &mut Args) -> Result<bool> {
    Ok(token(args)?.is_some())
}

fn token(args: &mut Args) -> Result<Option<Token>> {
    let (name, caller) = (args.name()?, args.caller()?);
    Session::reading(
        |session| Ok(session.with_lock(&name, |lock| guard::live_token(lock, &caller))),
    )
}
