//! The SQL functions. Each reads its arguments in the order of its declaration in `sql/install`.

mod admin;
mod args;
mod jobs;
mod leases;
mod liveness;
mod report;
mod sets;
mod trigger;
mod views;
mod waiting;

use args::Args;

use crate::error::Result;
use crate::pg::function::Call;
use crate::pg::report::Report;
use crate::pg::value::Value;

fn serve<T: Into<Value<'static>>>(
    call: &mut Call,
    function: fn(&mut Args) -> Result<T>,
) -> Result<Value<'static>, Report> {
    let mut args = Args::new(call);
    let result = function(&mut args);
    result
        .map(Into::into)
        .map_err(|error| error.report(args.subject()))
}
