//! The functions that the extension's own scripts and its triggers call.

use super::Allowed::{Anyone, Owner};
use super::args::Args;
use crate::engine::{access, update};
use crate::error::{Error, Result};
use crate::pg::ddl;
use crate::pg::function::{FunctionCall, export};
use crate::pg::report::Report;
use crate::pg::value::Value;
use crate::store::grants;

export! {
    super::serve;
    Owner => [inherit_from_0_1, save_levels, restore_levels],
    Anyone => [note_row],
}
export!(serve_trigger; () => [protect_tables]);

/// An event trigger runs for the application's own commands, so it checks neither a level nor the
/// installation: whatever is wrong with beehive must not stop those.
fn serve_trigger(
    call: &mut FunctionCall,
    (): (),
    trigger: fn(&FunctionCall) -> Result<()>,
) -> Result<Value<'static>, Report> {
    (trigger(call).map(Value::from)).map_err(|error| error.report(None))
}

fn protect_tables(call: &FunctionCall) -> Result<()> {
    ddl::reshaping(call).map_or(Ok(()), |command| Err(Error::Reshaping(command)))
}

fn save_levels(_: &mut Args) -> Result<()> {
    grants::save();
    Ok(())
}

fn restore_levels(_: &mut Args) -> Result<()> {
    access::require_writable()?;
    grants::restore();
    Ok(())
}

/// One row for the run that 0.1.0 had in this server, and one for each of its connections.
fn inherit_from_0_1(args: &mut Args) -> Result<()> {
    let rows = args.rows();
    let Some(inherited) = update::inherit() else {
        return Ok(());
    };
    let keepers = inherited
        .keepers
        .iter()
        .map(|(old, new)| (Some(*old), Some(*new)));
    for (old_keeper, new_keeper) in keepers.chain([(None, None)]) {
        rows.push(&[
            inherited.old_run.into(),
            inherited.skew.into(),
            inherited.now.run.into(),
            inherited.now.steady.into(),
            Value::Timestamp(inherited.now.wall),
            old_keeper.into(),
            new_keeper.into(),
        ]);
    }
    Ok(())
}

/// 0.1.0 declares this, and `pg_upgrade` of a database at that version looks for it in the library.
/// A call of it never gets here, since that database's declarations are not this library's.
fn note_row(_: &mut Args) -> Result<()> {
    Ok(())
}
