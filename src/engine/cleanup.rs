//! Removing old rows: a few pages at a time in passing, or the whole table on request.

use std::cell::Cell;
use std::thread::LocalKey;

use beehive_rules::leases::cleanup::{self, Policy};
use beehive_rules::time::SECOND;
use beehive_rules::{Counter, Flush, Kind, Lane, Micros};

use super::{Call, history, past_holds, transaction};
use crate::board;
use crate::pg::scan::View;
use crate::pg::{backend, time};
use crate::settings::RETENTION;
use crate::store::past_holds::PastHolds;
use crate::store::{Named, batches, events};

/// A *step* of the cleanup reads this many blocks of a table, and this many events.
const BLOCKS_PER_STEP: u32 = 4;
const EVENTS_PER_STEP: usize = 64;
/// While steps find rows to remove, each writing call takes one step, and one more for this many
/// rows that it adds. A step reads several times as many, so cleanup keeps up with new names.
const ROWS_PER_STEP: u32 = 32;
const MOST_STEPS: u32 = 256;
/// While steps find nothing, a connection takes one this often, and after this many new rows.
const IDLE_PERIOD: Micros = SECOND;
const IDLE_ROWS: u32 = 256;

/// How far this connection's cleanup in passing has got in one table.
#[derive(Clone, Copy, Default)]
struct Sweep {
    /// The block after those in which a step last found something.
    frontier: Option<u32>,
    /// The first block of the latest step of the round, which visits every block in turn.
    round: Option<u32>,
    /// When the next step is due, on the monotonic clock.
    due: Micros,
    /// How many rows this connection has added since its last step.
    inserted: u32,
}

thread_local! {
    static LOCK_SWEEP: Cell<Sweep> = Cell::default();
    static HISTORY_SWEEP: Cell<Sweep> = Cell::default();
    static PAST_SWEEP: Cell<Sweep> = Cell::default();
}

fn policy(is_asked_for: bool) -> Option<Policy> {
    let retention = RETENTION.duration();
    (retention > 0).then_some(Policy {
        retention,
        is_asked_for,
    })
}

/// For the end of a call that has written, and has added this many rows to the lock table and this
/// many records to the histories of jobs.
pub(super) fn step_if_due(call: &Call, rows: u32, records: u32) {
    let now = time::monotonic();
    go_on_if_due(&PAST_SWEEP, 0, now, |sweep| {
        let Some(table) = PastHolds::open_at_once().filter(|table| table.blocks() > 0) else {
            let due = now + IDLE_PERIOD;
            return Sweep { due, ..sweep };
        };
        take_steps(sweep, now, table.blocks(), |block| {
            noted(past_holds::clean(&table, block, BLOCKS_PER_STEP, false))
        })
    });
    let Some(policy) = policy(false) else { return };
    go_on_if_due(&LOCK_SWEEP, rows, now, |sweep| {
        take_steps(sweep, now, call.store().blocks(), |block| {
            let due = candidates(call, policy, block, BLOCKS_PER_STEP);
            remove(call, policy, due) + remove_events(policy, EVENTS_PER_STEP)
        })
    });
    go_on_if_due(&HISTORY_SWEEP, records, now, |sweep| {
        // A `VACUUM FULL` of a long history must not hold up the calls on locks.
        let Some(tables) = history::JobTables::open_at_once() else {
            return sweep;
        };
        take_steps(sweep, now, tables.runs.blocks(), |block| {
            history::clean(call, &tables, (block, BLOCKS_PER_STEP), policy)
        })
    });
}

fn go_on_if_due(
    progress: &'static LocalKey<Cell<Sweep>>,
    inserted: u32,
    now: Micros,
    go_on: impl FnOnce(Sweep) -> Sweep,
) {
    let mut sweep = progress.get();
    sweep.inserted = sweep.inserted.saturating_add(inserted);
    if now >= sweep.due || sweep.inserted >= IDLE_ROWS {
        sweep = go_on(sweep);
    }
    progress.set(sweep);
}

/// Rows fall due in about the order of their blocks, so steps go on from the last find. After a miss
/// they go to a random block, so that short-lived connections cover the table between them. A last
/// step goes round the table for the rows that those leave behind: backwards, so that a growing
/// table cannot outrun it.
///
/// `step` cleans the table, which has this many `blocks`, from a block on, and counts what it removes.
fn take_steps(sweep: Sweep, now: Micros, blocks: u32, step: impl Fn(u32) -> usize) -> Sweep {
    let blocks = blocks.max(1);
    let mut frontier = sweep.frontier;
    let mut next = sweep.frontier;
    let least = 1 + u32::from(frontier.is_some());
    let mut misses = 0;
    for _ in 0..(least + sweep.inserted / ROWS_PER_STEP).min(MOST_STEPS) {
        let block = next.unwrap_or_else(|| backend::random() as u32 % blocks);
        let removed = step(block);
        next = (removed > 0).then_some(block.saturating_add(BLOCKS_PER_STEP).min(blocks - 1));
        frontier = next.or(frontier);
        misses += u32::from(removed == 0);
        if misses == least + sweep.inserted / IDLE_ROWS {
            break;
        }
    }
    let end = match sweep.round {
        None => backend::random() as u32 % blocks + 1,
        Some(0) => blocks,
        Some(block) => block.min(blocks),
    };
    let round = end.saturating_sub(BLOCKS_PER_STEP);
    step(round);
    Sweep {
        frontier,
        round: Some(round),
        due: next.map_or(now + IDLE_PERIOD, |_| now),
        inserted: 0,
    }
}

/// Removes all that is due, and answers how many rows that was.
pub fn everything(call: &Call) -> usize {
    let blocks = call.store().blocks();
    let past = PastHolds::open();
    let clean = |(first, count)| noted(past_holds::clean(&past, first, count, true));
    let mut removed = batches(past.blocks()).map(clean).sum();
    drop(past);
    let Some(policy) = policy(true) else {
        return removed;
    };
    // A heartbeat goes only after its node's last stake, so heartbeats have a second pass.
    for is_heartbeats_turn in [false, true] {
        for (first, count) in batches(blocks) {
            let mut due = candidates(call, policy, first, count);
            due.retain(|(_, row)| (row.lane == Lane::Heartbeat) == is_heartbeats_turn);
            removed += remove(call, policy, due);
        }
    }
    let histories = call.job_tables();
    for batch in batches(histories.runs.blocks()) {
        removed += history::clean(call, &histories, batch, policy);
    }
    removed + remove_events(policy, usize::MAX)
}

/// The rows of these blocks that may be due. They are read without their locks' mutexes.
fn candidates(call: &Call, policy: Policy, first: u32, blocks: u32) -> Vec<Named> {
    let clock = board::get().clock();
    let is_old = |stamp| !cleanup::is_young(&clock, stamp, policy);
    let rows = call.store().old_rows_in(first, blocks, is_old);
    (rows.filter(|(_, row)| cleanup::may_be_due(&clock, row, policy))).collect()
}

/// Cleanup in passing skips a lock whose mutex is taken, so that it never delays its call.
fn remove(call: &Call, policy: Policy, candidates: Vec<Named>) -> usize {
    let store = call.store();
    let remove_one = |candidate: &Named| {
        backend::check_for_interrupts();
        let (name, seen) = candidate;
        if seen.kind == Kind::Intent {
            return call.remove_if_stray(candidate, policy.is_asked_for);
        }
        let lock = store.lock_row(candidate, policy.is_asked_for)?;
        let has_stakes = || {
            let mut rows = store.rows_of(name, View::Recent);
            rows.any(|(_, row)| row.lives_by_heartbeats() && row.holder.role == seen.holder.role)
        };
        let plan = cleanup::remove(&lock, lock.fetch(seen.id)?, policy, has_stakes);
        call.apply(&lock, &seen.holder, plan)
    };
    let removed = candidates.iter().filter_map(remove_one);
    let removed = removed.filter(|is_removed| *is_removed).count();
    call.remove_intents();
    removed
}

fn remove_events(policy: Policy, most: usize) -> usize {
    // A `VACUUM FULL` of many events must not hold up the calls that only clean up in passing.
    let cutoff = time::wall() - policy.retention;
    noted(events::remove_before(cutoff, most, policy.is_asked_for))
}

/// Accounts for this many rows that have been removed with no plan.
fn noted(removed: usize) -> usize {
    for _ in 0..removed {
        transaction::note_write(Flush::Optional);
        board::get().count(Counter::RowsCleaned);
    }
    removed
}
