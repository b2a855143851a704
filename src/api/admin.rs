//! Forcing, cleaning up and granting.

use beehive_rules::describe::Quoted;
use beehive_rules::limits::{self, BadArgument, Checked};
use beehive_rules::time::SECOND;
use beehive_rules::{Micros, Role, force};

use super::args::{self, Args};
use crate::engine::access::{self, Level};
use crate::engine::{Patience, Session, cleanup};
use crate::error::{Error, Result};
use crate::pg::function::export;
use crate::pg::{process, role};
use crate::store::grants;

export!(super::serve: force_unlock, cleanup, grant, revoke);

/// How long a forced unlock waits for an open transaction before it names it.
const FORCE_PATIENCE: Micros = 3 * SECOND;

fn force_unlock(args: &mut Args) -> Result<i64> {
    let (name, node) = (args.name()?, args.text("node", limits::NAME_CHARACTERS)?);
    if node.as_deref() == Some("") {
        return Err(BadArgument::new("node must not be empty").into());
    }
    let (token, reason) = (
        args.token(),
        args.text("reason", limits::DESCRIPTION_CHARACTERS)?,
    );
    Session::writing(Level::Admin, |session| {
        (session.reason, session.evicts) = (reason, false);
        let (caller, patience) = (args::this_connection(), Patience::of(Some(FORCE_PATIENCE)));
        let outcome = session.decide(&name, &caller, patience, |lock, _| {
            force::force_unlock(lock, node.as_deref(), token)
        })?;
        outcome.answer.map_err(|obstacle| Error::BehindTransaction {
            name: name.clone(),
            pid: (obstacle.writers.first()).and_then(|writer| process::running(writer.xid)),
        })
    })
}

fn cleanup(_: &mut Args) -> Result<i64> {
    Session::writing(Level::Admin, |session| {
        Ok(cleanup::everything(session) as i64)
    })
}

fn grant(args: &mut Args) -> Result<()> {
    access::require(None)?;
    access::require_writable()?;
    let (role, word) = (read_role(args)?, args.word("level")?);
    let level = (Level::ALL.into_iter()).find(|level| level.word().eq_ignore_ascii_case(&word));
    let level = level.ok_or_else(|| {
        BadArgument::new(format!("level cannot be {}", Quoted(&word)))
            .hint("Use 'monitor', 'user' or 'admin'.")
    })?;
    grants::set(role, Some(level as i16));
    Ok(())
}

fn revoke(args: &mut Args) -> Result<()> {
    access::require(None)?;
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
