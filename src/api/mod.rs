//! The SQL functions. Each reads its arguments by the names that they have in `sql/install`.

mod admin;
mod args;
mod capacity;
mod control;
mod failover;
mod following;
mod installation;
mod jobs;
mod leases;
mod liveness;
mod paths;
mod report;
mod schedules;
mod sets;
mod shards;
mod views;
mod waiting;

use args::Args;

use crate::engine::access::{self, Level};
use crate::error::{Error, Result};
use crate::pg::function::FunctionCall;
use crate::pg::report::Report;
use crate::pg::value::Value;
use crate::pg::{catalog, setting};

/// Who may call a function. That is checked before any of its arguments is copied.
#[derive(Clone, Copy)]
enum Allowed {
    Anyone,
    At(Level),
    /// As `At`, for a function whose first argument is a lock's name, which a denial then names.
    OnLockAt(Level),
    /// Superusers and the database's owner.
    Owner,
}

fn serve<T: Into<Value<'static>>>(
    call: &mut FunctionCall,
    allowed: Allowed,
    function: fn(&mut Args) -> Result<T>,
) -> Result<Value<'static>, Report> {
    catalog::require_own_declarations()?;
    let mut args = Args::new(call);
    let result = admit(&mut args, allowed).and_then(|()| function(&mut args));
    (result.map(Into::into)).map_err(|error| error.report(args.subject()))
}

fn admit(args: &mut Args, allowed: Allowed) -> Result<()> {
    if let Some((setting, source)) = setting::dropped() {
        return Err(Error::DroppedSetting(setting, source));
    }
    match allowed {
        Allowed::Anyone => Ok(()),
        Allowed::At(level) => access::require(Some(level)),
        Allowed::OnLockAt(level) => {
            let admission = access::require(Some(level));
            if admission.is_err() {
                args.make_first_the_subject();
            }
            admission
        }
        Allowed::Owner => access::require(None),
    }
}
