//! Paths.

use std::rc::Rc;

use beehive_rules::limits::Checked;
use beehive_rules::{Token, paths};

use super::Allowed::OnLockAt;
use super::args::{self, Args};
use crate::engine::access::Level;
use crate::engine::{Call, Patience};
use crate::error::Result;
use crate::pg::function::export;

export!(super::serve; OnLockAt(Level::User) => [acquire_path, request_path]);

fn name(args: &mut Args) -> Checked<Rc<str>> {
    let name = args.name()?;
    paths::check(&name).map(|()| name)
}

fn acquire_path(args: &mut Args) -> Result<Option<Token>> {
    let (name, caller, lease, wait) = (name(args)?, args.node()?, args.lease()?, args.wait());
    let (caller, annotation) = (args.thread(caller)?, args.description()?);
    let terms = args::exclusive(caller, lease, &annotation);
    Call::writing(|call| {
        call.annotation = annotation;
        call.take_path(&name, &terms, Patience::of(wait))
    })
}

fn request_path(args: &mut Args) -> Result<()> {
    let (name, caller, lease) = (name(args)?, args.node()?, args.lease()?);
    let (caller, annotation) = (args.thread(caller)?, args.description()?);
    let terms = args::exclusive(caller, lease, &annotation);
    Call::writing(|call| {
        call.annotation = annotation;
        call.request_path(&name, &terms)
    })
}
