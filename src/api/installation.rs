//! The functions that the extension's triggers call.

use super::Allowed::Owner;
use super::args::Args;
use crate::engine::access;
use crate::error::Result;
use crate::pg::function::export;
use crate::store::grants;

export! {
    super::serve;
    Owner => [save_levels, restore_levels],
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
