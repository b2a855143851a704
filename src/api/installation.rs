//! The functions that the extension's own scripts and its triggers call.

use super::Allowed::Owner;
use super::args::Args;
use crate::engine::access;
use crate::error::{Error, Result};
use crate::pg::ddl;
use crate::pg::function::{FunctionCall, export};
use crate::pg::report::Report;
use crate::pg::value::Value;
use crate::store::grants;

export! {
    super::serve;
    Owner => [save_levels, restore_levels],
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
