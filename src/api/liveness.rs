//! Heartbeats and guards.

use beehive_rules::guard;

use super::args::Args;
use crate::engine::access::Level;
use crate::engine::{Session, guards, nodes};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;

export!(super::serve: heartbeat, guard);

fn heartbeat(args: &mut Args) -> Result<Value<'static>> {
    let node = args.node()?;
    let lost = Session::writing(Level::User, |session| nodes::heartbeat(session, &node))?;
    Ok(Value::Texts(
        lost.iter().map(|name| name.to_string()).collect(),
    ))
}

fn guard(args: &mut Args) -> Result<()> {
    let (name, caller, token) = (args.name()?, args.caller()?, args.token());
    let token = Session::writing(Level::User, |session| {
        session.in_turn(&name, &caller, |lock| guard::guard(lock, &caller, token))
    })?;
    guards::add(name, caller, token);
    Ok(())
}
