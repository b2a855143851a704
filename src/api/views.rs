//! The rows of the views. Each lock is read at a moment of its own, whatever the isolation level.

use std::collections::BTreeSet;

use beehive_rules::inspection::describe;
use beehive_rules::inspection::filter::{FREE, Filter};
use beehive_rules::inspection::listing::{self, Hold};
use beehive_rules::liveness::expiry;
use beehive_rules::{Holder, Lane, Lock, Total};

use super::Allowed::{At, OnLockAt};
use super::args::Args;
use crate::board;
use crate::engine::Call;
use crate::engine::access::Level;
use crate::error::Result;
use crate::pg::function::{Rows, export};
use crate::pg::role;
use crate::pg::value::Value;
use crate::store::{StoredLock, events, grants};

export! {
    super::serve;
    OnLockAt(Level::Monitor) => [status, describe],
    At(Level::Monitor) => [locks, requests, jobs, heartbeats, events, stats, grants],
}

/// Makes the call return the rows that `fill` pushes.
pub fn view(args: &mut Args, fill: impl FnOnce(&Call, &Rows)) -> Result<()> {
    let rows = args.rows();
    Call::reading(|call| {
        fill(call, &rows);
        Ok(())
    })
}

fn status(args: &mut Args) -> Result<()> {
    let name = args.name()?;
    view(args, |call, rows| {
        call.with_lock(&name, |lock| push_lock(rows, lock))
    })
}

fn describe(args: &mut Args) -> Result<String> {
    let name = args.name()?;
    Call::reading(|call| Ok(call.with_lock(&name, |lock| describe::describe(lock, &name, lock))))
}

fn locks(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        call.with_each_lock(Lane::FIRST..=Lane::SharedQueue, false, |lock| {
            push_lock(rows, lock)
        });
    })
}

/// Pushes the lock's rows of `beehive_locks`.
pub fn push_lock(rows: &Rows, lock: &StoredLock) {
    push_matching(rows, lock, &Filter::default());
}

/// Pushes those of the lock's rows that pass the filter, and answers how many they are.
pub fn push_matching(rows: &Rows, lock: &StoredLock, filter: &Filter) -> usize {
    /// Holds are read from the newest and shown from the oldest, up to this many at a time.
    const MOST_REVERSED: usize = 1_000;
    let mut holds = listing::holds(lock).peekable();
    if holds.peek().is_none() && filter.shows_free() && listing::exists(lock) {
        push_free(rows, lock);
        return 1;
    }
    let mut shown = holds.filter(|hold| filter.shows(hold)).peekable();
    let mut count = 0;
    while shown.peek().is_some() {
        let some = Vec::from_iter(shown.by_ref().take(MOST_REVERSED));
        (some.iter().rev()).for_each(|hold| push_hold(rows, lock, hold));
        count += some.len();
    }
    count
}

fn push_free(rows: &Rows, lock: &StoredLock) {
    const COLUMNS: usize = 23;
    const HOLD_COUNT: usize = 6;
    const FREE_SINCE: usize = 18;
    let mut values = [const { Value::Null }; COLUMNS];
    (values[0], values[1], values[HOLD_COUNT]) = (lock.name.into(), FREE.into(), 0.into());
    values[FREE_SINCE] = listing::free_since(lock).map(Value::Timestamp).into();
    rows.push(&values);
}

fn push_hold(rows: &Rows, lock: &StoredLock, hold: &Hold) {
    let entry = &hold.entry;
    let details = lock.store.details(entry);
    let pid = match entry.uncommitted.filter(|write| write.has_inserted()) {
        Some(write) => board::get().pid_running(write.xid),
        None => expiry::keeper(lock.clock(), entry).and_then(|keeper| board::get().pid_of(keeper)),
    };
    rows.push(&[
        lock.name.into(),
        hold.state.word().into(),
        (*entry.holder.node).into(),
        thread(&entry.holder),
        entry.mode().word().into(),
        entry.token.into(),
        entry.hold_count.into(),
        Value::Timestamp(entry.since),
        Value::Timestamp(hold.renewed_at),
        Value::Timestamp(hold.expires_at),
        Value::Duration(entry.lease),
        details.annotation.description.as_deref().into(),
        details.annotation.metadata.into(),
        role::name_of(entry.holder.role).into(),
        details.client_addr.into(),
        details.application_name.as_deref().into(),
        pid.into(),
        entry.permits.into(),
        Value::Null,
        entry.job.as_ref().map(|_| hold.job_state()).into(),
        entry.weight().into(),
        entry.path.is_some().into(),
        hold.recalled_at.map(Value::Timestamp).into(),
    ]);
}

fn thread(holder: &Holder) -> Value<'_> {
    Some(&*holder.thread)
        .filter(|thread| !thread.is_empty())
        .into()
}

/// Runs `work` on each lock that has a request or a blocked call.
pub fn with_each_queue(call: &Call, mut work: impl FnMut(&StoredLock)) {
    let mut awaited = BTreeSet::from_iter(
        board::get()
            .blocked_calls()
            .into_iter()
            .map(|call| call.name),
    );
    call.with_each_lock(Lane::ExclusiveQueue..=Lane::SharedQueue, false, |lock| {
        awaited.remove(lock.name);
        work(lock);
    });
    awaited
        .iter()
        .for_each(|name| call.with_lock(name, &mut work));
}

fn requests(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        with_each_queue(call, |lock| {
            for (position, place) in (1..).zip(listing::queue(lock)) {
                rows.push(&[
                    lock.name.into(),
                    Value::Int4(position),
                    (*place.holder.node).into(),
                    thread(&place.holder),
                    place.mode.word().into(),
                    Value::Timestamp(place.since),
                    place.mode.permits().into(),
                    place.pid.into(),
                    place.mode.weight().into(),
                ]);
            }
        });
    })
}

fn jobs(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        call.with_each_lock(Lane::Exclusive..=Lane::Exclusive, true, |lock| {
            // Of an abandoned attempt and the uncommitted one after it, the later is shown.
            let holds = listing::holds(lock).filter(|hold| hold.entry.job.is_some());
            let Some(hold) = holds.max_by_key(|hold| hold.entry.token) else {
                return;
            };
            let Some(job) = &hold.entry.job else { return };
            rows.push(&[
                lock.name.into(),
                (*job.name).into(),
                (*hold.entry.holder.node).into(),
                hold.job_state().into(),
                job.attempt.into(),
                Value::Timestamp(hold.entry.since),
                job.finished_at().map(Value::Timestamp).into(),
                Value::Timestamp(hold.expires_at),
            ]);
        });
    })
}

fn heartbeats(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        call.with_each_lock(Lane::Heartbeat..=Lane::Heartbeat, false, |lock| {
            for beat in lock.heartbeats_of(lock.name) {
                if !beat.is_free() && !beat.is_being_inserted() {
                    rows.push(&[lock.name.into(), Value::Timestamp(beat.stamp.wall)]);
                }
            }
        });
    })
}

fn events(args: &mut Args) -> Result<()> {
    view(args, |_, rows| events::for_each(|values| rows.push(values)))
}

fn stats(args: &mut Args) -> Result<()> {
    view(args, |_, rows| {
        let (since, counts) = board::get().counters();
        let mut values = vec![Value::Timestamp(since)];
        values.extend(counts.map(Value::Int8));
        values.push(Value::Int8(board::get().blocked_call_count() as i64));
        values.extend(Total::ALL.map(|total| Value::Duration(board::get().total(total))));
        rows.push(&values);
    })
}

fn grants(args: &mut Args) -> Result<()> {
    view(args, |_, rows| {
        for grant in grants::all() {
            let level = Level::ALL
                .into_iter()
                .find(|level| *level as i16 == grant.level);
            if let Some(role) = role::name_of(grant.role) {
                rows.push(&[role.into(), level.map(Level::word).into()]);
            }
        }
    })
}
