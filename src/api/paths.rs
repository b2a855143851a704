//! Paths.

use std::rc::Rc;

use beehive_rules::limits::Checked;
use beehive_rules::{Token, paths};

use super::Allowed::OnLockAt;
use super::args::Args;
use crate::engine::Call;
use crate::engine::access::Level;
use crate::error::Result;
use crate::pg::function::export;

export!(super::serve; OnLockAt(Level::User) => [acquire_path, request_path]);

fn name(args: &mut Args) -> Checked<Rc<str>> {
    let name = args.name()?;
    paths::check(&name).map(|()| name)
}

fn acquire_path(args: &mut Args) -> Result<Option<Token>> {
    let name = name(args)?;
    let annotation = args.description()?;
    let terms = args.terms(&annotation)?;
    let patience = args.patience();
    Call::writing(|call| {
        call.annotation = annotation;
        call.take_path(&name, &terms, patience)
    })
}

fn request_path(args: &mut Args) -> Result<()> {
    let name = name(args)?;
    let annotation = args.description()?;
    let terms = args.terms(&annotation)?;
    Call::writing(|call| {
        call.annotation = annotation;
        call.request_path(&name, &terms)
    })
}
