//! Calls on all that a node has.

use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::{Holder, force, heartbeat, loss, release};

use super::Session;
use super::access::{self, Level};
use super::session::refused;
use crate::error::{Error, Result};
use crate::pg::scan::View;

/// Renews the node's holds and requests, and answers with the names that it has lost.
pub fn heartbeat(session: &Session, node: &Holder) -> Result<BTreeSet<Rc<str>>> {
    refuse_if_another_roles(session, node)?;
    session.with_lock(&node.node, |lock| {
        lock.begin_heartbeat();
        let plan = heartbeat::heartbeat(lock, node).map_err(|why| refused(lock, node, why))?;
        session.apply(lock, node, plan);
        let losses = session.store().losses_of(&node.node);
        Ok(loss::reported(losses, node.role))
    })
}

/// Gives up all that the node has, and answers how many holds that was. `by` is the caller.
pub fn release(session: &mut Session, node: &Holder, by: &Holder) -> Result<i64> {
    let is_admin = access::has(node.role, Level::Admin);
    if !is_admin {
        refuse_if_another_roles(session, node)?;
    }
    let store = session.store();
    let rows = store.rows_of(&node.node, View::Recent);
    let claims = rows.filter(|(_, row)| row.is_claim());
    let found = claims.chain(store.losses_of(&node.node));
    // In the order of names, as beehive_acquire_all takes them.
    let found = BTreeSet::from_iter(found.map(|(name, row)| (name, row.holder)));

    let mut freed = 0;
    for (name, holder) in found {
        if holder.role == node.role {
            freed +=
                i64::from(session.in_turn(&name, &holder, |lock| release::leave(lock, &holder))?);
        } else if is_admin {
            freed += session.in_turn(&name, by, |lock| force::force_out(lock, &holder))?;
        }
    }
    Ok(freed)
}

fn refuse_if_another_roles(session: &Session, node: &Holder) -> Result<()> {
    let rows = session.store().rows_of(&node.node, View::Dirty);
    if heartbeat::is_another_roles(rows.map(|(_, row)| row), node.role) {
        return Err(Error::AnotherRolesNode(node.node.clone()));
    }
    Ok(())
}
