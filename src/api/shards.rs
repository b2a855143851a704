//! Dividing locks among the members of a group.

use beehive_rules::leases::terms::Terms;
use beehive_rules::limits::BadArgument;

use super::args::Args;
use crate::engine::access::Level;
use crate::engine::{self, Call};
use crate::error::Result;
use crate::pg::function::export;
use crate::settings::DEFAULT_LEASE;

export!(super::serve; super::Allowed::OnLockAt(Level::User) => [balance]);

fn balance(args: &mut Args) -> Result<()> {
    let group = args.subject_named("group_name")?;
    let names = args.names()?;
    if names.contains(&group) {
        let bad = BadArgument::new("group_name must not be one of names");
        return Err(bad
            .hint("The group is a lock of its own, which its members share.")
            .into());
    }
    let terms = Terms::exclusive(args.node()?, args.lease()?, DEFAULT_LEASE.duration());
    let rows = args.rows();
    Call::writing(|call| {
        let mut holding = engine::balance(call, &group, &names, &terms)?;
        for name in &names {
            if let Some(token) = holding.tokens.remove(&**name) {
                let is_kept = Some(token) <= holding.newest_to_keep;
                let state = if is_kept { "keep" } else { "drain" };
                rows.push(&[(**name).into(), token.into(), state.into()]);
            }
        }
        Ok(())
    })
}
