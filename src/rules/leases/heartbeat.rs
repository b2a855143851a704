//! Heartbeats: one stamp that renews all of a node's holds and requests.

use crate::failover::pause;
use crate::liveness::durability;
use crate::{
    Change, Entry, Holder, Kind, Lane, Lock, Outcome, Plan, Refusal, Renewal, Role, Stamp,
};

/// Stamps the node's heartbeat row. If another transaction is changing that row, this one inserts a
/// second and so never waits; the next heartbeat deletes the older of the two.
///
/// Answers with the stamp of the heartbeat before. `stakes` are those that this one renews, and are
/// read only after a promotion.
pub fn heartbeat<I: Iterator<Item = Entry>>(
    lock: &impl Lock,
    node: &Holder,
    stakes: impl FnOnce() -> I,
) -> Result<Plan<Option<Stamp>>, Refusal> {
    let clock = lock.clock();
    let mut rows = lock.heartbeats_of(&node.node);
    rows.retain(|row| row.holder == *node && row.is_settled() && !row.is_free());
    rows.sort_by_key(|row| clock.steady(row.stamp));

    let latest = rows.pop();
    let previous = latest.as_ref().map(|row| row.stamp);
    pause::refuse_heartbeat(clock, previous, stakes)?;
    let renewal = match &latest {
        Some(old) if rows.is_empty() => durability::of_heartbeat(clock, old),
        _ => Renewal::Rewrite,
    };
    let new = Entry {
        kind: Kind::Heartbeat,
        lane: Lane::Heartbeat,
        place: (latest.as_ref()).map_or_else(|| lock.fresh_token(), |old| old.place),
        holder: node.clone(),
        stamp: clock.now,
        since: latest.as_ref().map_or(clock.now.wall, |old| old.since),
        ..Entry::default()
    };
    let mut changes = Vec::from_iter(rows.into_iter().map(Change::Delete));
    changes.push(match latest {
        Some(old) => Change::amend(old, new),
        None => Change::Insert(new),
    });
    Ok(Plan::new(previous, Outcome::Heartbeat(renewal), changes))
}

/// Whether the node's heartbeats renew this row.
pub fn renews(node: &Holder, row: &Entry) -> bool {
    row.lives_by_heartbeats() && row.holder.node == node.node && row.holder.role == node.role
}

/// Whether these rows of a node include stakes of other roles, and none of `role`. A heartbeat
/// under `role` would then renew nothing, while its caller believes that it renews everything.
pub fn is_another_roles(rows: impl Iterator<Item = Entry>, role: Role) -> bool {
    /// A node may have many markers. This many of `role`, with no other role's stake among the rows
    /// so far, are taken to show that the node is `role`'s.
    const ENOUGH_MARKERS: usize = 64;
    let mut has_others = false;
    let mut own_markers = 0;
    for row in rows {
        let is_stake = row.lives_by_heartbeats();
        if row.holder.role != role {
            has_others |= is_stake;
        } else if is_stake || (own_markers >= ENOUGH_MARKERS && !has_others) {
            return false;
        } else {
            own_markers += 1;
        }
    }
    has_others
}
