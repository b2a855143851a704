//! Stored limits, and changing the mode of a hold.

use beehive_rules::inspection::usage;
use beehive_rules::leases::convert;
use beehive_rules::queue::limit;
use beehive_rules::{Lane, Token};

use super::Allowed::{At, OnLockAt};
use super::args::Args;
use super::views::view;
use crate::engine::access::Level;
use crate::engine::{Call, Patience, Rules};
use crate::error::Result;
use crate::identity;
use crate::pg::function::export;
use crate::settings::DEFAULT_LEASE;
use crate::store::StoredLock;

export! {
    super::serve;
    OnLockAt(Level::Admin) => [set_permits],
    OnLockAt(Level::User) => [convert],
    At(Level::Monitor) => [limits],
}

fn set_permits(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    let permits = limit::check(args.optional("permits"))?;
    let operator = identity::this_connection();
    let allowance = DEFAULT_LEASE.duration();
    Call::writing(|call| {
        call.decide(&name, &operator, |lock| {
            limit::set(lock, permits, allowance)
        })
    })
}

fn convert(args: &mut Args) -> Result<Option<Token>> {
    let name = args.name()?;
    let caller = args.caller()?;
    let is_shared = args.required("shared")?;
    let patience = args.patience();
    let token = args.token();
    Call::writing(|call| {
        if is_shared {
            let to_shared = |lock: &StoredLock| convert::to_shared(lock, &caller, token);
            return call.decide(&name, &caller, to_shared);
        }
        let decide =
            |lock: &StoredLock, ticket| convert::to_exclusive(lock, &caller, token, ticket);
        let clear = |lock: &StoredLock, rows| convert::clear(lock, &caller, rows);
        let keep_hold = |lock: &StoredLock| convert::keep_hold(lock, &caller, token);
        let rules = match Rules::new(&decide).clearing(&clear) {
            rules if patience == Patience::Try => rules,
            rules => rules.at_timeout(&keep_hold),
        };
        Ok(call.decide_by(&name, &caller, patience, rules)?.token())
    })
}

fn limits(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        call.with_each_lock(Lane::Limit..=Lane::Limit, false, |lock| {
            if let Some(usage) = usage::usage(lock) {
                rows.push(&[
                    lock.name.into(),
                    usage.permits.into(),
                    usage.used.into(),
                    usage.wanted.into(),
                ]);
            }
        });
    })
}
