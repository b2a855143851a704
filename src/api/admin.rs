//! Recalling, forcing, cleaning up, resetting and granting.

use std::cell::Cell;

use beehive_rules::leases::{force, recall};
use beehive_rules::limits::{self, BadArgument, Checked};
use beehive_rules::time::SECOND;
use beehive_rules::{Decision, Entry, Micros, Quoted, Role, TokenCheck};

use super::Allowed::{At, OnLockAt, Owner};
use super::args::Args;
use crate::engine::access::{self, Level};
use crate::engine::{Call, Patience, Rules, cleanup, reset};
use crate::error::{Error, Result};
use crate::identity;
use crate::pg::function::export;
use crate::pg::{backend, role};
use crate::settings::DEFAULT_LEASE;
use crate::store::{StoredLock, grants};

export! {
    super::serve;
    OnLockAt(Level::Admin) => [recall, force_unlock],
    At(Level::Admin) => [cleanup, reset],
    Owner => [grant, revoke],
}

/// How long an administrator's call waits for an open transaction before it names it.
pub(super) const FORCE_PATIENCE: Micros = 3 * SECOND;

fn recall(args: &mut Args) -> Result<i64> {
    on_holds(
        args,
        |lock, node, token, allowance| recall::recall(lock, node, token, allowance),
        |lock, node, token, allowance, rows| recall::clear(lock, node, token, allowance, rows),
    )
}

fn force_unlock(args: &mut Args) -> Result<i64> {
    on_holds(
        args,
        |lock, node, token, allowance| force::force_unlock(lock, node, token, allowance),
        |lock, node, token, allowance, rows| force::clear(lock, node, token, allowance, rows),
    )
}

/// Applies a rule to the holds that the arguments select, and adds up its answers.
fn on_holds(
    args: &mut Args,
    rule: impl Fn(&StoredLock, Option<&str>, TokenCheck, Micros) -> Decision<i64>,
    clear: impl Fn(&StoredLock, Option<&str>, TokenCheck, Micros, Vec<Entry>) -> Decision<i64>,
) -> Result<i64> {
    let name = args.name()?;
    let node = args.node_filter()?;
    let token = args.token();
    let reason = args.text("reason", limits::DESCRIPTION_CHARACTERS)?;
    Call::writing(|call| {
        call.reason = reason;
        call.evicts = false;
        let node = node.as_deref();
        let allowance = DEFAULT_LEASE.duration();
        let cleared = Cell::new(0);
        let decide = |lock: &StoredLock, _| rule(lock, node, token, allowance);
        let clear = |lock: &StoredLock, rows| {
            let plan = clear(lock, node, token, allowance, rows)?;
            Ok(plan.map(|ended| cleared.set(cleared.get() + ended)))
        };
        let rules = Rules::new(&decide).clearing(&clear);
        let patience = Patience::of(Some(FORCE_PATIENCE));
        let waited = call.decide_by(&name, &identity::this_connection(), patience, rules)?;
        let ended = waited.answer.map(|ended| ended + cleared.get());
        ended.map_err(|obstacle| Error::behind(&name, obstacle.writer()))
    })
}

fn cleanup(_: &mut Args) -> Result<i64> {
    Call::writing(|call| Ok(cleanup::everything(call) as i64))
}

fn reset(args: &mut Args) -> Result<()> {
    let given = args.word("database")?;
    let current = backend::database_name();
    if *given != *current {
        let given = Quoted(&given);
        let current = Quoted(&current);
        let bad = BadArgument::new(format!("database is {given}, but this one is {current}"));
        let hint = "Check the connection: beehive_reset removes every lock of its database.";
        return Err(bad.hint(hint).into());
    }
    Call::writing(|call| {
        call.evicts = false;
        reset::everything(call, &identity::this_connection(), FORCE_PATIENCE)
    })
}

fn grant(args: &mut Args) -> Result<()> {
    access::require_writable()?;
    let role = read_role(args)?;
    let word = args.word("level")?;
    let level = (Level::ALL.into_iter()).find(|level| level.word().eq_ignore_ascii_case(&word));
    let level = level.ok_or_else(|| {
        BadArgument::new(format!("level cannot be {}", Quoted(&word)))
            .hint("Use 'monitor', 'user' or 'admin'.")
    })?;
    grants::set(role, Some(level as i16));
    Ok(())
}

fn revoke(args: &mut Args) -> Result<()> {
    access::require_writable()?;
    grants::set(read_role(args)?, None);
    Ok(())
}

/// The role of exactly this name, or else the one that SQL would take it for.
fn read_role(args: &mut Args) -> Checked<Role> {
    let name = args.word("role")?;
    let quoted = name
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    let as_in_sql = quoted.map_or_else(
        || name.to_ascii_lowercase(),
        |inner| inner.replace("\"\"", "\""),
    );
    (role::named(&name).or_else(|| role::named(&as_in_sql))).ok_or_else(|| {
        BadArgument::new(format!("role {} does not exist", Quoted(&name)))
            .hint("Name one role. To reach many, grant a role that they are members of.")
    })
}
