//! Heartbeats and guards.

use beehive_rules::leases::guard;

use super::Allowed::{At, OnLockAt};
use super::args::Args;
use crate::engine::access::Level;
use crate::engine::{Call, guards, nodes};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;

export!(super::serve; At(Level::User) => [heartbeat], OnLockAt(Level::User) => [guard]);

fn heartbeat(args: &mut Args) -> Result<Value<'static>> {
    let node = args.node()?;
    let lost = Call::writing(|call| nodes::heartbeat(call, &node))?;
    Ok(Value::Texts(
        lost.iter().map(|name| name.to_string()).collect(),
    ))
}

fn guard(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    let caller = args.caller()?;
    let token = args.token();
    let token = Call::writing(|call| {
        call.decide(&name, &caller, |lock| guard::guard(lock, &caller, token))
    })?;
    guards::add(name, caller, token);
    Ok(())
}
