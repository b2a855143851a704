//! Rows that come from elsewhere: a restore, or a subscription.

use beehive_rules::limits::BadArgument;

use super::args::Args;
use crate::engine::Session;
use crate::error::Result;
use crate::pg::function::export;

export!(super::serve: note_row);

fn note_row(args: &mut Args) -> Result<()> {
    let name = args.name_in_trigger_row();
    let name =
        name.ok_or_else(|| BadArgument::new("note_row is only for beehive's own trigger"))?;
    Session::note_row(&name);
    Ok(())
}
