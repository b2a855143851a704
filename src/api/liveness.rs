//! Heartbeats, attending to a node, and guards.

use beehive_rules::leases::guard;
use beehive_rules::time::SECOND;
use serde_json::json;

use super::Allowed::{At, OnLockAt};
use super::args::Args;
use crate::engine::access::Level;
use crate::engine::{self, Call, guards, nodes};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::{Blob, Value};

export!(super::serve; At(Level::User) => [heartbeat, attend], OnLockAt(Level::User) => [guard]);

fn heartbeat(args: &mut Args) -> Result<Value<'static>> {
    let node = args.node()?;
    let lost = Call::writing(|call| nodes::heartbeat(call, &node))?;
    Ok(Value::Texts(
        lost.iter().map(|name| name.to_string()).collect(),
    ))
}

fn attend(args: &mut Args) -> Result<Value<'static>> {
    let permission = args.may_commit("beehive_attend", "beehive_heartbeat")?;
    let node = args.node()?;
    let held = args.tokens("held")?;
    let patience = args.patience();
    let _only_for_output: Option<Blob> = args.optional("news");
    let news = Call::writing(|call| {
        call.begin_committing(permission);
        engine::attend(call, &node, &held, patience)
    })?;
    let gained = news.gained.iter().map(|(name, hold)| {
        json!({
            "name": **name,
            "thread": Some(&*hold.holder.thread).filter(|it| !it.is_empty()),
            "token": hold.token,
            "job": hold.job.as_ref().map(|job| &*job.name),
        })
    });
    let reasons = (news.reasons.iter()).map(|(token, reason)| (token.to_string(), json!(**reason)));
    let news = json!({
        "gained": Vec::from_iter(gained),
        "lost": news.lost,
        "reasons": serde_json::Map::from_iter(reasons),
        "requests": news.requests,
        "next_in": news.next_in as f64 / SECOND as f64,
    });
    Ok(Value::Json(news.to_string()))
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
