//! Trying, renewing and unlocking.

use beehive_rules::leases::{guard, release, renew};
use beehive_rules::limits::{self, BadArgument};
use beehive_rules::{Holder, Token};

use super::Allowed::{Anyone, At, OnLockAt};
use super::args::Args;
use crate::engine::access::Level;
use crate::engine::{self, Call, Patience, Rules, nodes};
use crate::error::{Error, Result};
use crate::pg::function::export;
use crate::pg::value::Value;
use crate::pg::{backend, statements};
use crate::store::StoredLock;
use crate::{identity, settings};

export! {
    super::serve;
    Anyone => [node_id],
    OnLockAt(Level::User) => [try_acquire, renew, unlock, release, create],
    At(Level::User) => [release_node],
    OnLockAt(Level::Monitor) => [is_held, token],
}

fn node_id(_: &mut Args) -> Result<String> {
    let too_long = || limits::over("beehive.node_id", limits::NAME_CHARACTERS, "characters");
    let set = settings::NODE_ID
        .text(limits::NAME_BYTES)
        .ok_or_else(too_long)?;
    if !set.is_empty() {
        Ok(set)
    } else if settings::REQUIRE_NODE.is_on() {
        let bad = BadArgument::new("node is required, since beehive.require_node is on");
        Err((bad.hint("Pass the node argument, or set beehive.node_id.")).into())
    } else if backend::is_in_parallel_query() {
        // Each worker would make up an id of its own.
        Err(Error::InParallelQuery)
    } else {
        statements::call_after_utilities();
        Ok(identity::connection_id().to_string())
    }
}

fn try_acquire(args: &mut Args) -> Result<bool> {
    let name = args.name()?;
    let annotation = args.annotation()?;
    let terms = args.terms(&annotation)?;
    Call::writing(|call| {
        call.annotation = annotation;
        Ok(call.take(&name, &terms, Patience::Try)?.token().is_some())
    })
}

fn renew(args: &mut Args) -> Result<Value<'static>> {
    let name = args.name()?;
    let caller = args.caller()?;
    let lease = args.lease()?;
    let token = args.token();
    Call::writing(|call| {
        call.decide(&name, &caller, |lock| {
            renew::renew(lock, &caller, lease, token)
        })
    })
    .map(Value::Timestamp)
}

fn unlock(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    let caller = args.caller()?;
    let token = args.token();
    Call::writing(|call| call.decide(&name, &caller, |lock| release::unlock(lock, &caller, token)))
}

fn release(args: &mut Args) -> Result<bool> {
    let name = args.name()?;
    let caller = args.caller()?;
    let token = args.token();
    Call::writing(|call| {
        let release = |lock: &StoredLock, _| release::release(lock, &caller, token);
        let clear = |lock: &StoredLock, rows| release::clear(lock, &caller, token, rows);
        call.decide_patiently(&name, &caller, Rules::new(&release).clearing(&clear))
    })
}

fn release_node(args: &mut Args) -> Result<i64> {
    let node = args.node()?;
    Call::writing(|call| {
        call.reason = Some("beehive_release_node".into());
        nodes::release(call, &node, &identity::this_connection())
    })
}

fn create(args: &mut Args) -> Result<bool> {
    let name = args.name()?;
    Call::writing(|call| call.decide(&name, &Holder::default(), |lock| release::create(lock)))
}

fn is_held(args: &mut Args) -> Result<bool> {
    Ok(token(args)?.is_some())
}

fn token(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    let caller = args.caller()?;
    Call::reading(|call| {
        let token = call.with_lock(&name, |lock| guard::live_token(lock, &caller));
        // Its grant may be the very commit that the standby has not confirmed.
        Ok(token.filter(|_| !engine::is_any_commit_unconfirmed()))
    })
}
