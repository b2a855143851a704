//! What must be true of every plan, and of the world after every step.

use std::collections::BTreeSet;

use beehive_rules::leases::acquire;
use beehive_rules::leases::terms::Terms;
use beehive_rules::liveness::recall;
use beehive_rules::time::{DAY, SECOND};
use beehive_rules::{
    Change, Entry, Holder, Kind, Lane, Lock, Mode, Outcome, Plan, Stop, Ticket, Xid,
};

use super::beliefs::{Belief, Record, written_hold};
use super::bugs::NO_BUG;
use super::history;
use super::operations::paths;
use super::view::View;
use super::world::{LONGEST_LEASE, Name, Who, World, xid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Two holders whose modes conflict never both believe that they hold a lock or related paths,
    /// and weights never pass the limit that held at their grant.
    Exclusion,
    RisingTokens,
    /// No hold can be taken earlier than its holder was told, or during the grace that it is owed.
    NotTakeableEarly,
    /// A hold that is recalled, or has timed out, is not renewed.
    NotRenewedOnceRecalled,
    /// A heartbeat does not report a loss from before the holder's present grant.
    NoOutdatedLoss,
    /// A guarded transaction commits only while its hold stands.
    Guard,
    /// No grant passes a conflicting waiter, and no call is blocked by a lock that nobody stakes.
    Fairness,
    /// Followers are told of each call that changes the live holds, and of when those may expire.
    Following,
    /// No attempt at a scheduled run begins after one has succeeded, or while one may.
    RunOnce,
    /// Without `overlap`, no attempt is granted while another has its hold.
    NoOverlap,
    /// Every due run ends as succeeded or missed, or as failed or abandoned at its last attempt.
    RunAccountedFor,
    /// Every plan passes [`beehive_rules::invariants::check`].
    Invariants,
    /// The rows are as the rules assume them to be.
    WellFormed,
}

#[derive(Clone, Debug)]
pub struct Broken {
    pub promise: Promise,
    pub detail: String,
}

impl Broken {
    pub fn new(promise: Promise, detail: String) -> Self {
        Self { promise, detail }
    }
}

type Check = fn(&World, Name) -> Result<(), Broken>;

/// These run for each lock after each step.
const CHECKS: &[Check] = &[
    exclusion,
    not_takeable_early,
    well_formed,
    paths::exclusion,
    paths::well_formed,
];

pub fn check_world(world: &World) -> Result<(), Broken> {
    world.broken.clone().map_or(Ok(()), Err)?;
    history::check(world, false)?;
    (world.setup.locks.iter())
        .try_for_each(|lock| CHECKS.iter().try_for_each(|check| check(world, lock)))
}

fn exclusion(world: &World, lock: Name) -> Result<(), Broken> {
    let live = Vec::from_iter(world.live_beliefs(lock));
    if live.len() > 1 && live.iter().any(|belief| belief.mode == Mode::Exclusive) {
        return Err(Broken::new(Promise::Exclusion, format!("{live:?}")));
    }
    Ok(())
}

/// Asks the rules whether a stranger at the head of the queue could have the lock at the last
/// moment that any holder counts on, if nothing but time passed until then.
fn not_takeable_early(world: &World, lock: Name) -> Result<(), Broken> {
    let is_kept = |belief: &&Belief| belief.keeper.is_none_or(|id| world.is_connected(id));
    let end = |belief: &&Belief| belief.until.max(belief.grace_until.unwrap_or(belief.until));
    let beliefs = world.beliefs.iter().filter(|belief| belief.lock == lock);
    let Some(last) = beliefs.filter(is_kept).max_by_key(end) else {
        return Ok(());
    };
    let ahead = (end(&last) - 1 - world.now()).min(DAY);
    if ahead < 0 {
        return Ok(());
    }
    let mut view = View::new(world, lock, Xid::MAX, world.bug);
    view.clock.now.steady += ahead;
    view.clock.now.wall += ahead;
    let terms = Terms::exclusive(Holder::default(), Some(SECOND), LONGEST_LEASE);
    let ancestors = beehive_rules::paths::ancestors(lock).filter(|_| last.is_path);
    for name in ancestors.chain([lock]) {
        view.name = name;
        let decision = acquire::acquire(&view, &terms, Some(Ticket::MIN));
        if matches!(decision, Ok(_) | Err(Stop::ExpiredPaths(_))) {
            let now = view.clock.now.steady;
            let detail = format!("{name} is takeable at {now}, despite {last:?}");
            return Err(Broken::new(Promise::NotTakeableEarly, detail));
        }
    }
    Ok(())
}

fn well_formed(world: &World, lock: Name) -> Result<(), Broken> {
    let rows = world.table.committed(lock);
    let holds = Vec::from_iter(rows.clone().filter(|row| row.is_hold()));
    let mut keys = BTreeSet::new();
    let mut names = BTreeSet::new();
    let mut contenders = BTreeSet::new();
    let counts_those_behind = |(position, hold): (usize, &&Entry)| {
        let used: i32 = holds[position..].iter().map(|it| it.weight()).sum();
        hold.lane != Lane::Shared || used <= hold.max_sharers
    };
    let mut stakes = rows
        .clone()
        .filter(|row| row.is_stake() && !row.is_given_up());

    let notices = rows.clone().filter(|row| row.kind == Kind::RecallNotice);
    let mut noticed = Vec::from_iter(notices.map(|notice| notice.token));
    let recallable =
        (holds.iter()).filter(|it| it.recall.is_some() || recall::timeout(it).is_some());
    let mut recallable = Vec::from_iter(recallable.map(|hold| hold.token));
    noticed.sort_unstable();
    recallable.sort_unstable();

    let fault = if holds.len() > 1 && holds[0].lane == Lane::Exclusive {
        "an exclusive hold is beside another"
    } else if !(holds.iter()).all(|hold| names.insert((&hold.holder.node, &hold.holder.thread))) {
        "one node and thread have two holds"
    } else if !rows.clone().all(|row| keys.insert((row.lane, row.place))) {
        "two rows have one key"
    } else if !holds.iter().enumerate().all(counts_those_behind) {
        "max_sharers is too low"
    } else if !stakes.all(|stake| contenders.insert(&stake.holder)) {
        "a holder has a request beside another stake"
    } else if noticed != recallable {
        "the recall notices are not those of the holds"
    } else {
        return Ok(());
    };
    let detail = format!("{fault}: {:?}", Vec::from_iter(rows));
    Err(Broken::new(Promise::WellFormed, detail))
}

/// Checks a plan that is about to be written.
pub fn check_plan<T>(world: &mut World, who: Who, lock: Name, plan: &Plan<T>) {
    if plan.outcome != Outcome::Forced {
        (plan.changes.iter()).for_each(|change| check_end(world, who, lock, change));
    }
    if let Some(hold) = written_hold(plan).filter(|_| plan.outcome == Outcome::Granted) {
        check_grant(world, who, lock, hold, &plan.changes);
    }
    let renewed = plan.changes.iter().filter_map(Change::removed);
    let mut renewed = renewed.filter(|_| matches!(plan.outcome, Outcome::Renewed(_)));
    let is_recalled = renewed.any(|old| old.is_hold() && recall::is_recalled(&world.clock, old));
    world.require(!is_recalled, Promise::NotRenewedOnceRecalled, || {
        format!("{:?}", plan.changes)
    });
    if plan.outcome.is_plain_renewal() {
        let restamped = plan.restamp().map(|(old, stamp)| Entry {
            stamp,
            ..old.clone()
        });
        let written = plan.changes.iter().find_map(Change::written);
        let is_plain = restamped.zip(written).is_some_and(|(restamped, new)| {
            let id = restamped.id;
            restamped == Entry { id, ..new.clone() }
        });
        world.require(is_plain, Promise::WellFormed, || {
            format!(
                "a plain renewal changes more than a stamp: {:?}",
                plan.changes
            )
        });
    }
}

/// Nobody ends a hold that another holder still counts on.
fn check_end(world: &mut World, who: Who, lock: Name, change: &Change) {
    let token = match change {
        Change::Discard(old) if old.is_hold() => Some(old.token),
        _ => change.ends(),
    };
    let victim = world.live_beliefs(lock).find(|belief| {
        Some(belief.token) == token
            && belief.holder != world.clients[who].holder
            && belief.record != Record::MayLackGrant
    });
    let victim = victim.cloned();
    world.require(victim.is_none(), Promise::NotTakeableEarly, || {
        format!("{change:?} ends {victim:?}")
    });
}

fn check_grant(world: &mut World, who: Who, lock: Name, hold: &Entry, changes: &[Change]) {
    let last = world.last_tokens.insert(lock, hold.token);
    world.require(last < Some(hold.token), Promise::RisingTokens, || {
        format!("token {} is granted after {last:?}", hold.token)
    });

    // A holder that replaces its own shared hold uses no further permit.
    let mut removed = changes.iter().filter_map(Change::removed);
    let is_replacement = removed.any(|old| old.lane == Lane::Shared && old.holder == hold.holder);
    let others = (world.live_beliefs(lock)).filter(|it| it.holder != hold.holder);
    let others: i32 = others.map(|it| it.mode.weight()).sum();
    let stored = View::new(world, lock, xid(who), &NO_BUG).stored_limit();
    let limit = stored
        .or(hold.permits)
        .filter(|_| hold.lane == Lane::Shared);
    let has_room = limit.is_none_or(|limit| others + hold.weight() <= limit);
    world.require(has_room || is_replacement, Promise::Exclusion, || {
        format!("{hold:?} is granted beside {others} used permits")
    });
}
