//! Dividing a set of locks, the *shards*, evenly among the members of a group.
//!
//! A group is a lock, and its members are that lock's shared holders. A shard is an ordinary
//! exclusive hold, so exclusion does not depend on anything here: a share that is worked out from
//! a stale count can only leave the group uneven until the next call.

mod share;

use std::collections::HashMap;

pub use share::{Member, share};

use crate::inspection::listing::{self, State};
use crate::leases::acquire;
use crate::leases::terms::Terms;
use crate::liveness::{self, Liveness};
use crate::{BATCH_ROWS, Decision, Entry, Holder, Lane, Lock, Plan, Token};

/// A member that has been silent for this many of its leases is taken off the group's lock. Until
/// then the views show it as expired.
const LEASES_UNTIL_FORGOTTEN: i64 = 10;

/// Who holds one shard, as the caller sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Shard {
    Own(Token),
    HeldBy(Holder),
    Expired,
    #[default]
    Free,
}

/// Renews the shard if it is the caller's, and answers whose it is.
pub fn renew_or_look(lock: &impl Lock, terms: &Terms) -> Decision<Shard> {
    let renewal = acquire::acquire_if_held(lock, terms)?;
    Ok(match renewal.answer {
        Some(token) => renewal.map(|_| Shard::Own(token)),
        None => Plan::answer(look(lock)),
    })
}

fn look(lock: &impl Lock) -> Shard {
    let mut shard = Shard::Free;
    for hold in lock.lanes(Lane::HOLDS).filter(Entry::is_hold) {
        match liveness::of(lock, &hold) {
            Liveness::Gone => {}
            Liveness::Expired if shard == Shard::Free => shard = Shard::Expired,
            Liveness::Expired => {}
            // If an open transaction is taking the shard over, it counts as the taker's.
            _ if hold.is_being_deleted() => shard = Shard::HeldBy(hold.holder),
            _ => return Shard::HeldBy(hold.holder),
        }
    }
    shard
}

/// Answers how many of a group's `shards` the `caller` is to hold, and forgets members that are
/// long gone. `held` has the number of shards of each other holder, and `terms` are those of the
/// caller's membership.
pub fn read_group(
    group: &impl Lock,
    terms: &Terms,
    caller: Member,
    shards: usize,
    held: &HashMap<Holder, usize>,
) -> Plan<usize> {
    let now = group.clock().now.wall;
    let mut departed = Vec::new();
    let others = listing::holds(group).filter_map(|hold| {
        let entry = hold.entry;
        if hold.state != State::Expired {
            let holds = held.get(&entry.holder).copied().unwrap_or(0);
            let joined = entry.token;
            return (joined != caller.joined).then_some(Member { joined, holds });
        }
        let is_long_gone = now - hold.expires_at > LEASES_UNTIL_FORGOTTEN * entry.lease;
        departed.extend((is_long_gone && departed.len() < BATCH_ROWS).then_some(entry));
        None
    });
    let share = share(shards, caller, others);
    if departed.is_empty() {
        return Plan::answer(share);
    }
    // If something keeps the departed members from being removed now, the next call tries again.
    let forgetting = acquire::clear(group, terms, departed);
    forgetting.map_or_else(|_| Plan::answer(share), |plan| plan.map(|()| share))
}

/// The greatest of the caller's tokens that it is to keep. The newest shards are the ones to drain,
/// so each call names the same ones, in whatever order it is given them.
pub fn newest_to_keep(tokens: impl Iterator<Item = Token>, share: usize) -> Option<Token> {
    let mut tokens = Vec::from_iter(tokens);
    tokens.sort_unstable();
    tokens.truncate(share);
    tokens.pop()
}
