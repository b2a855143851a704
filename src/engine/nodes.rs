//! Calls that act on all of a node's holds and requests: the heartbeat, and the node's release.

use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::leases::{force, heartbeat, release};
use beehive_rules::liveness::loss;
use beehive_rules::{Entry, Holder, Lane, Lock, TokenCheck};

use super::access::{self, Level};
use super::call::refused;
use super::{Call, Rules, transaction};
use crate::board;
use crate::error::{Error, Result};
use crate::pg::scan::View;
use crate::settings::DEFAULT_LEASE;
use crate::store::{Named, NodeCursor, StoredLock, events};

/// Renews the node's holds and requests, and answers with the names that it has lost.
pub fn heartbeat(call: &Call, node: &Holder) -> Result<BTreeSet<Rc<str>>> {
    beat(call, node, Losses::ByNotices)?;
    // A taker or a recall that had the node's mutex before has written its notices. A later one
    // sees the new stamp.
    Ok(loss::reported(
        &board::get().clock(),
        call.store().losses_of(&node.node),
        node.role,
    ))
}

/// How the node learns of the holds that a heartbeat has not renewed.
#[derive(PartialEq, Eq)]
pub(super) enum Losses {
    /// There is none for a hold that a promoted server never heard of.
    ByNotices,
    ByTokens,
}

/// The node's holds and requests that heartbeats renew.
pub(super) fn stakes(call: &Call, node: &Holder, view: View) -> impl Iterator<Item = Named> {
    let rows = call.store().rows_of(&node.node, view);
    rows.filter(|(_, row)| heartbeat::renews(node, row))
}

pub(super) fn beat(call: &Call, node: &Holder, losses: Losses) -> Result<()> {
    refuse_if_another_roles(call, node)?;
    let lock = call.store().lock_heartbeats(&node.node);
    let stakes = || stakes(call, node, View::Dirty).map(|(_, row)| row);
    let unconfirmed = (losses == Losses::ByNotices).then_some(stakes);
    let plan =
        heartbeat::heartbeat(&lock, node, unconfirmed).map_err(|why| refused(&lock, node, why))?;
    let previous = (call.apply(&lock, node, plan)).expect("a heartbeat ends no stake");
    let clock = *lock.clock();
    drop(lock);
    transaction::expose(|exposure, policy| {
        exposure.add_heartbeat(policy, &clock, previous, stakes)
    });
    Ok(())
}

/// Gives up all that the node has, and answers how many holds that was. `by` is the caller.
pub fn release(call: &mut Call, node: &Holder, by: &Holder) -> Result<i64> {
    let is_admin = access::has(node.role, Level::Admin);
    if !is_admin {
        refuse_if_another_roles(call, node)?;
    }
    let is_given_up = |row: &Entry| row.is_stake() || (row.lane == Lane::Loss && !row.is_free());
    let mut cursor = NodeCursor::new(&node.node);
    let mut freed = 0;
    let mut forced = 0;
    call.logs_each_loss = false;
    while let Some(rows) = cursor.next(call.store(), is_given_up) {
        // In the order of names, as `beehive_acquire_all` takes them.
        for (name, holder) in
            BTreeSet::from_iter(rows.into_iter().map(|(name, row)| (name, row.holder)))
        {
            if holder.role == node.role {
                freed += i64::from(leave(call, &name, &holder)?);
            } else if is_admin {
                let allowance = DEFAULT_LEASE.duration();
                forced +=
                    call.decide(&name, by, |lock| force::force_out(lock, &holder, allowance))?;
            }
        }
    }
    if forced > 0 {
        events::log_release_of(&node.node, forced, by);
    }
    Ok(freed + forced)
}

fn leave(call: &mut Call, name: &str, holder: &Holder) -> Result<bool> {
    let leave = |lock: &StoredLock, _| release::leave(lock, holder);
    let clear = |lock: &StoredLock, rows| release::clear(lock, holder, TokenCheck::Unchecked, rows);
    call.decide_patiently(name, holder, Rules::new(&leave).clearing(&clear))
}

fn refuse_if_another_roles(call: &Call, node: &Holder) -> Result<()> {
    let rows = call.store().rows_of(&node.node, View::Dirty);
    if heartbeat::is_another_roles(rows.map(|(_, row)| row), node.role) {
        return Err(Error::AnotherRolesNode(node.node.clone()));
    }
    Ok(())
}
