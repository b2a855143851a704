//! One stamp that renews everything a node has.

use crate::durability::{self, Flush};
use crate::renew::refuse_if_quiet;
use crate::{Change, Counter, Entry, Holder, Lane, Lock, Plan, Refusal, Role};

/// Stamps the node's row. If another transaction has that, this adds one, and so never waits.
pub fn heartbeat(lock: &impl Lock, node: &Holder) -> Result<Plan<()>, Refusal> {
    let clock = lock.clock();
    refuse_if_quiet(clock)?;
    let mut rows = lock.heartbeats_of(&node.node);
    rows.retain(|row| row.holder == *node && row.is_settled() && !row.is_free);
    rows.sort_by_key(|row| clock.steady(row.stamp));

    let latest = rows.pop();
    let new = Entry {
        lane: Lane::Heartbeat,
        place: (latest.as_ref()).map_or_else(|| lock.fresh_token(), |old| old.place),
        holder: node.clone(),
        stamp: clock.now,
        since: latest.as_ref().map_or(clock.now.wall, |old| old.since),
        ..Entry::default()
    };
    let mut changes = Vec::from_iter(rows.into_iter().map(Change::Delete));
    let flush =
        (latest.as_ref()).map_or(Flush::Required, |old| durability::of_heartbeat(clock, old));
    changes.push(match latest {
        Some(old) => Change::amend(old, new),
        None => Change::Insert(new),
    });
    Ok(Plan::new((), changes, flush).counted(Counter::Heartbeats))
}

/// Whether these rows of a node show claims of other roles, and none of this one.
pub fn is_another_roles(rows: impl Iterator<Item = Entry>, role: Role) -> bool {
    /// A node's free markers are not all read for a heartbeat, if they show the node as this role's.
    const OWN_MARKERS: usize = 64;
    let (mut has_others, mut own_markers) = (false, 0);
    for row in rows {
        let is_claim = row.follows_heartbeats();
        if row.holder.role != role {
            has_others |= is_claim;
        } else if is_claim || (own_markers >= OWN_MARKERS && !has_others) {
            return false;
        } else {
            own_markers += 1;
        }
    }
    has_others
}
