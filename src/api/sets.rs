//! Several locks in one call.

use std::collections::BTreeSet;

use beehive_rules::leases::terms::{self, Terms};
use beehive_rules::limits::BadArgument;

use super::args::Args;
use crate::engine::Call;
use crate::engine::access::Level;
use crate::error::Result;
use crate::pg::function::export;

export!(super::serve; super::Allowed::At(Level::User) => [acquire_all, acquire_any]);

fn acquire_all(args: &mut Args) -> Result<bool> {
    let names = BTreeSet::from_iter(args.names()?);
    let annotation = args.description()?;
    let terms = Terms {
        mode: terms::mode(args.required("shared")?, None)?,
        ..args.terms(&annotation)?
    };
    let patience = args.patience();
    Call::writing(|call| {
        call.annotation = annotation;
        call.take_all(&names, &terms, patience)
    })
}

fn acquire_any(args: &mut Args) -> Result<()> {
    let names = args.names()?;
    let most = match args.required::<i32>("max_count")? {
        ..=0 => return Err(BadArgument::new("max_count must be at least 1").into()),
        most => most.unsigned_abs() as usize,
    };
    let annotation = args.description()?;
    let terms = args.terms(&annotation)?;
    let rows = args.rows();
    Call::writing(|call| {
        call.annotation = annotation;
        for (name, token) in call.take_any(&names, most, &terms)? {
            rows.push(&[(**name).into(), token.into()]);
        }
        Ok(())
    })
}
