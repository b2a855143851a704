//! Removing old rows: a few pages at a time in passing, or the whole table on request.

use std::cell::Cell;

use beehive_rules::cleanup::{self, Policy};
use beehive_rules::durability::Flush;
use beehive_rules::time::SECOND;
use beehive_rules::{Counter, Lane, Micros};

use super::{Session, transaction};
use crate::board;
use crate::pg::scan::View;
use crate::pg::{backend, time};
use crate::settings::{DurationSetting, Retention};
use crate::store::{Named, events};

/// A step reads this much.
const BLOCKS_PER_STEP: u32 = 4;
const EVENTS_PER_STEP: usize = 64;
/// While steps find something, each writing call takes one, and one more for this many new rows. A
/// step reads several times as many, so cleanup keeps up with any flow of new names.
const ROWS_PER_STEP: u32 = 32;
const MOST_STEPS: u32 = 256;
/// While they find nothing, a connection takes one this often, and after this many new rows.
const IDLE_PERIOD: Micros = SECOND;
const IDLE_ROWS: u32 = 256;

#[derive(Clone, Copy, Default)]
struct Sweep {
    /// The block after those in which a step last found something.
    frontier: Option<u32>,
    due: Micros,
    inserted: u32,
}

thread_local!(static SWEEP: Cell<Sweep> = Cell::default());

fn policy(is_asked_for: bool) -> Option<Policy> {
    let retention = Retention::get();
    (retention > 0).then_some(Policy {
        retention,
        is_asked_for,
    })
}

/// For the end of a call that has written, and has added this many rows.
pub(super) fn step_if_due(session: &Session, inserted: u32) {
    let Some(policy) = policy(false) else { return };
    let (mut sweep, now) = (SWEEP.get(), time::monotonic());
    sweep.inserted = sweep.inserted.saturating_add(inserted);
    if now >= sweep.due || sweep.inserted >= IDLE_ROWS {
        sweep = take_steps(session, policy, sweep, now);
    }
    SWEEP.set(sweep);
}

/// Rows fall due in about the order of their blocks, so steps go on from the last find. After a miss
/// they go to a random block, so that short-lived connections cover the table between them.
fn take_steps(session: &Session, policy: Policy, sweep: Sweep, now: Micros) -> Sweep {
    let blocks = session.store().blocks().max(1);
    let (mut frontier, mut next) = (sweep.frontier, sweep.frontier);
    let least = 1 + u32::from(frontier.is_some());
    let mut misses = 0;
    for _ in 0..(least + sweep.inserted / ROWS_PER_STEP).min(MOST_STEPS) {
        let block = next.unwrap_or_else(|| backend::random() as u32 % blocks);
        let due = candidates(session, policy, block, BLOCKS_PER_STEP);
        let removed = remove(session, policy, due) + remove_events(policy, EVENTS_PER_STEP);
        next = (removed > 0).then_some(block.saturating_add(BLOCKS_PER_STEP).min(blocks - 1));
        frontier = next.or(frontier);
        misses += u32::from(removed == 0);
        if misses == least + sweep.inserted / IDLE_ROWS {
            break;
        }
    }
    Sweep {
        frontier,
        due: next.map_or(now + IDLE_PERIOD, |_| now),
        inserted: 0,
    }
}

/// Answers how many rows were removed.
pub fn everything(session: &Session) -> usize {
    const BATCH: u32 = 256;
    let Some(policy) = policy(true) else { return 0 };
    let (mut removed, mut heartbeats) = (0, Vec::new());
    let blocks = session.store().blocks();
    for first in (0..blocks).step_by(BATCH as usize) {
        let mut due = candidates(session, policy, first, BATCH.min(blocks - first));
        // A heartbeat goes only after its node's last claim.
        heartbeats.extend(due.extract_if(.., |(_, row)| row.lane == Lane::Heartbeat));
        removed += remove(session, policy, due);
    }
    removed + remove(session, policy, heartbeats) + remove_events(policy, usize::MAX)
}

fn candidates(session: &Session, policy: Policy, first: u32, blocks: u32) -> Vec<Named> {
    let clock = board::get().clock();
    backend::with_scratch_memory(|| {
        let rows = session.store().rows_in(first, blocks, View::Dirty);
        rows.filter(|(_, row)| cleanup::may_be_due(&clock, row, policy))
            .collect()
    })
}

fn remove(session: &Session, policy: Policy, candidates: Vec<Named>) -> usize {
    let store = session.store();
    let remove_one = |(name, seen): &Named| {
        let lock = if policy.is_asked_for {
            store.lock(name)
        } else {
            store.try_lock(name)?
        };
        let row = store.fetch(seen.id)?;
        let has_claims = || {
            let mut rows = store.rows_of(name, View::Recent);
            rows.any(|(_, row)| row.follows_heartbeats() && row.holder.role == seen.holder.role)
        };
        let plan = cleanup::remove(&lock, row, policy, has_claims);
        (plan.answer)
            .then(|| session.apply(&lock, &seen.holder, plan.counted(Counter::RowsCleaned)))
    };
    let is_removed = |candidate: &&Named| {
        backend::check_for_interrupts();
        backend::with_scratch_memory(|| remove_one(candidate)).is_some()
    };
    candidates.iter().filter(is_removed).count()
}

fn remove_events(policy: Policy, most: usize) -> usize {
    let removed = events::remove_before(time::wall() - policy.retention, most);
    for _ in 0..removed {
        transaction::note_write(Flush::Optional);
        board::get().count(Counter::RowsCleaned);
    }
    removed
}
