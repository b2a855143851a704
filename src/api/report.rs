//! `beehive_report`: the state of the service in one JSON document of bounded size.

use std::collections::BTreeMap;

use beehive_rules::describe::Quoted;
use beehive_rules::listing::{self, State};
use beehive_rules::time::SECOND;
use beehive_rules::{Counter, Lane, Micros, Xid};
use serde::Serialize;

use super::args::Args;
use super::views::with_each_queue;
use crate::board;
use crate::engine::Session;
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::scan::View;
use crate::pg::value::Value;
use crate::pg::{backend, process, transaction};
use crate::settings::{DefaultLease, DurationSetting, FailoverQuiet, RestartGrace, Retention};
use crate::store::Store;

export!(super::serve: report);

/// The length of each list.
const LISTED: usize = 10;
/// A transaction is reported once it has waited this long for its client, or its lease if shorter.
const STALL: Micros = 5 * SECOND;
/// A snapshot is reported once it is this many transactions old and keeps this many dead rows.
const BLOAT: usize = 1_000;

#[derive(Serialize)]
struct Report {
    version: &'static str,
    standby: bool,
    locks: Locks,
    requests: usize,
    longest_queues: Vec<Queue>,
    table_bytes: u64,
    stats: BTreeMap<&'static str, i64>,
    /// In seconds.
    settings: BTreeMap<&'static str, f64>,
    warnings: Vec<Warning>,
}

/// The rows of `beehive_locks` in each state.
#[derive(Default, Serialize)]
struct Locks {
    held: u64,
    expired: u64,
    pending: u64,
    free: u64,
}

#[derive(Serialize)]
struct Queue {
    name: String,
    length: usize,
}

#[derive(Serialize)]
struct Warning {
    code: &'static str,
    message: String,
}

fn report(_: &mut Args) -> Result<Value<'static>> {
    let report = Session::reading(|session| {
        let (store, board) = (session.store(), board::get());
        let (requests, longest_queues) = queues(session);
        let settings = [
            ("default_lease", DefaultLease::get()),
            ("retention", Retention::get()),
            ("restart_grace", RestartGrace::get()),
            ("failover_quiet", FailoverQuiet::get()),
        ];
        let warnings = unsafe_failover().into_iter().chain(old_snapshot(store));
        Ok(Report {
            version: env!("CARGO_PKG_VERSION"),
            standby: backend::is_standby(),
            locks: count_locks(session),
            requests,
            longest_queues,
            table_bytes: u64::from(store.blocks()) * u64::from(pgrx::pg_sys::BLCKSZ),
            stats: Counter::NAMES.into_iter().zip(board.counters().1).collect(),
            settings: settings
                .map(|(name, value)| (name, value as f64 / SECOND as f64))
                .into(),
            warnings: warnings.chain(stalled_transactions(store)).collect(),
        })
    })?;
    let json = serde_json::to_string(&report).expect("the report's keys are strings");
    Ok(Value::Json(json))
}

fn count_locks(session: &Session) -> Locks {
    let mut locks = Locks::default();
    session.with_each_lock(Lane::Sole..=Lane::WantsShared, false, |lock| {
        let mut is_free = true;
        for hold in listing::holds(lock) {
            is_free = false;
            match hold.state {
                State::Held => locks.held += 1,
                State::Expired => locks.expired += 1,
                State::Pending => locks.pending += 1,
            }
        }
        locks.free += u64::from(is_free && listing::exists(lock));
    });
    locks
}

fn queues(session: &Session) -> (usize, Vec<Queue>) {
    let (mut total, mut longest) = (0, Vec::<Queue>::new());
    with_each_queue(session, |lock| {
        let (name, length) = (lock.name.to_owned(), listing::queue(lock).len());
        total += length;
        if length > 0 {
            let rank = longest.partition_point(|queue| queue.length >= length);
            longest.insert(rank, Queue { name, length });
            longest.truncate(LISTED);
        }
    });
    (total, longest)
}

fn unsafe_failover() -> Option<Warning> {
    const HAS_STANDBY: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_replication)
        OR EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE plugin IS NULL)";
    let has_standby =
        || pgrx::Spi::connect(|client| client.select(HAS_STANDBY, None, &[])?.first().get_one());
    let is_covered = transaction::has_synchronous_standby() || FailoverQuiet::get() > 0;
    (!is_covered && (backend::is_standby() || has_standby() == Ok(Some(true)))).then(|| Warning {
        code: "failover_not_safe",
        message: "failover is not safe: a promoted asynchronous standby may grant a lock that is \
                  held. Set synchronous_standby_names or beehive.failover_quiet."
            .to_owned(),
    })
}

fn old_snapshot(store: &Store) -> Option<Warning> {
    let age = (!backend::is_standby()).then(|| store.age_of_horizon());
    let age = age.filter(|age| *age as usize >= BLOAT)?;
    let count = |view| store.rows_in(0, u32::MAX, view).count();
    let dead = count(View::Recent).saturating_sub(count(View::Dirty));
    (dead >= BLOAT).then(|| Warning {
        code: "old_snapshot",
        message: format!(
            "a snapshot that is {age} transactions old is bloating the lock table with {dead} dead \
             rows. Look for the oldest backend_xmin in pg_stat_activity, or a replication slot."
        ),
    })
}

fn stalled_transactions(store: &Store) -> Vec<Warning> {
    let mut open = BTreeMap::<Xid, _>::new();
    for (name, row) in store.rows_in(0, u32::MAX, View::Dirty) {
        if let Some(flight) = row.flight {
            let patience = if row.lease > 0 {
                row.lease.min(STALL)
            } else {
                STALL
            };
            open.entry(flight.xid).or_insert((name, patience));
        }
    }
    let by_pid = open
        .into_iter()
        .filter_map(|(xid, first)| Some((process::running(xid)?, first)));
    let stalled = BTreeMap::from_iter(by_pid)
        .into_iter()
        .filter_map(|(pid, (name, patience))| {
            let stall = board::get()
                .stalled_for(pid)
                .filter(|stall| *stall > patience)?;
            Some(Warning {
                code: "stalled_transaction",
                message: format!(
                    "the transaction of process {pid} has stalled: it has changed {} and has been \
                 waiting {} s for its client.",
                    Quoted(&name),
                    stall / SECOND,
                ),
            })
        });
    stalled.take(LISTED).collect()
}
