//! `beehive_report`: the state of the service in one JSON document of bounded size.

use std::collections::BTreeMap;

use beehive_rules::inspection::listing::{self, State};
use beehive_rules::inspection::usage;
use beehive_rules::jobs::{History, RecordState, trouble};
use beehive_rules::time::SECOND;
use beehive_rules::{Counter, Lane, Micros, Quoted};
use serde::Serialize;

use super::args::Args;
use super::control;
use super::failover::Setup;
use super::views::with_each_queue;
use crate::board;
use crate::engine::Call;
use crate::engine::access::Level;
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::scan::View;
use crate::pg::table::BLOCK_BYTES;
use crate::pg::value::Value;
use crate::pg::{backend, time};
use crate::settings::{DEFAULT_LEASE, RESTART_GRACE, RETENTION};
use crate::store::Store;

export!(super::serve; super::Allowed::At(Level::Monitor) => [report]);

/// How many items each list in the report has at most.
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
    failover: Failover,
    warnings: Vec<Warning>,
}

/// In seconds.
#[derive(Serialize)]
struct Failover {
    pause: f64,
    quiet_for: f64,
}

/// The rows of `beehive_locks` in each state.
#[derive(Default, Serialize)]
struct Locks {
    held: u64,
    expired: u64,
    pending: u64,
    free: u64,
    /// Those of the held ones that a connection keeps alive.
    #[serde(skip)]
    kept: u64,
    /// The longest lease among the held ones, other than the records of finished jobs.
    #[serde(skip)]
    longest_lease: Micros,
    /// A few of the locks whose holders disagree on `permits`.
    #[serde(skip)]
    disputed: Vec<String>,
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
    let report = Call::reading(|call| {
        let store = call.store();
        let board = board::get();
        let (requests, longest_queues) = queues(call);
        let setup = Setup::read();
        let settings = [
            ("default_lease", DEFAULT_LEASE.duration()),
            ("retention", RETENTION.duration()),
            ("restart_grace", RESTART_GRACE.duration()),
            ("failover_quiet", setup.pause),
        ];
        let locks = count_locks(call);
        let warnings = [
            unsafe_failover(&setup, &locks),
            optional_standby(&setup),
            kept_holds(&locks).filter(|_| setup.has_standby),
            old_snapshot(store),
            disputed_permits(&locks),
        ];
        let warnings = warnings.into_iter().flatten();
        Ok(Report {
            version: env!("CARGO_PKG_VERSION"),
            standby: backend::is_standby(),
            locks,
            requests,
            longest_queues,
            table_bytes: u64::from(store.blocks()) * BLOCK_BYTES,
            stats: Counter::NAMES.into_iter().zip(board.counters().1).collect(),
            settings: settings.map(|(name, value)| (name, seconds(value))).into(),
            failover: Failover {
                pause: seconds(setup.pause),
                quiet_for: seconds(setup.pause_left),
            },
            warnings: (warnings.chain(stalled_transactions()))
                .chain(troubled_jobs(call))
                .collect(),
        })
    })?;
    let json = serde_json::to_string(&report).expect("the report's keys are strings");
    Ok(Value::Json(json))
}

fn seconds(duration: Micros) -> f64 {
    duration as f64 / SECOND as f64
}

fn count_locks(call: &Call) -> Locks {
    let mut locks = Locks::default();
    call.with_each_lock(Lane::FIRST..=Lane::SharedQueue, false, |lock| {
        let mut is_free = true;
        for hold in listing::holds(lock) {
            is_free = false;
            locks.kept += u64::from(hold.state == State::Held && hold.entry.keeper.is_some());
            if hold.state == State::Held && !hold.entry.is_finished() {
                locks.longest_lease = locks.longest_lease.max(hold.entry.lease);
            }
            match hold.state {
                State::Held => locks.held += 1,
                State::Expired => locks.expired += 1,
                State::Pending => locks.pending += 1,
            }
        }
        if locks.disputed.len() < LISTED && usage::is_disputed(lock) {
            locks.disputed.push(Quoted(lock.name).to_string());
        }
        locks.free += u64::from(is_free && listing::exists(lock));
    });
    locks
}

fn queues(call: &Call) -> (usize, Vec<Queue>) {
    let mut total = 0;
    let mut longest = Vec::<Queue>::new();
    with_each_queue(call, |lock| {
        let name = lock.name.to_owned();
        let length = listing::queue(lock).count();
        total += length;
        if length > 0 {
            let rank = longest.partition_point(|queue| queue.length >= length);
            longest.insert(rank, Queue { name, length });
            longest.truncate(LISTED);
        }
    });
    (total, longest)
}

fn unsafe_failover(setup: &Setup, locks: &Locks) -> Option<Warning> {
    setup.danger(locks.longest_lease).map(|danger| Warning {
        code: "failover_not_safe",
        message: format!("a promoted standby may grant a lock that is held: {danger}"),
    })
}

fn optional_standby(setup: &Setup) -> Option<Warning> {
    setup.has_optional_synchronous_standby().then(|| Warning {
        code: "synchronous_standby_optional",
        message: "synchronous_standby_names can be met without a given standby. That one may lack \
                  grants when it is promoted, and the old primary can go on granting. Stop the old \
                  primary first, and promote only a standby that has every commit."
            .to_owned(),
    })
}

fn kept_holds(locks: &Locks) -> Option<Warning> {
    (locks.kept > 0).then(|| Warning {
        code: "keep_alive_and_failover",
        message: format!(
            "{} holds rely on keep_alive. A holder that stays connected to the old primary does \
             not notice a promotion, and loses its lock one lease later. Have it renew as well.",
            locks.kept
        ),
    })
}

fn disputed_permits(locks: &Locks) -> Option<Warning> {
    (!locks.disputed.is_empty()).then(|| Warning {
        code: "permits_disagree",
        message: format!(
            "the holders of {} disagree on permits, so the greatest value rules. Store one limit \
             with beehive_set_permits.",
            locks.disputed.join(", ")
        ),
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

fn stalled_transactions() -> impl Iterator<Item = Warning> {
    let stalled = board::get().open_writes().into_iter().filter_map(|write| {
        let stall = board::get().stalled_for(write.pid);
        let stall = stall.filter(|stall| *stall > write.lease.min(STALL))?;
        Some(Warning {
            code: "stalled_transaction",
            message: format!(
                "the transaction of process {} has stalled: it has changed {} and has been \
                 waiting {} s for its client.",
                write.pid,
                Quoted(&write.name),
                stall / SECOND,
            ),
        })
    });
    stalled.take(LISTED)
}

/// A few warnings of each kind, so that many failures do not hide an overdue job.
fn troubled_jobs(call: &Call) -> Vec<Warning> {
    let mut warnings = Vec::<Warning>::new();
    call.with_each_history(|history| {
        let job = Quoted(history.job());
        let mut warn = |code, message| {
            if warnings.iter().filter(|it| it.code == code).count() < LISTED {
                warnings.push(Warning { code, message });
            }
        };
        let (gone_wrong, overview) = trouble::with_overview(history);
        if let Some(run) = gone_wrong {
            let (code, outcome) = match run.state {
                RecordState::Failed => ("job_failed", "has failed"),
                RecordState::Missed => ("job_missed", "was missed"),
                _ => ("job_abandoned", "was abandoned"),
            };
            let at = time::format(run.at);
            warn(
                code,
                format!("the run of job {job} at {at} {outcome}. See beehive_job_runs."),
            );
        }
        let Some(overview) = overview else {
            return;
        };
        if let Some(reason) = control::reason(&overview).filter(|_| overview.state() != "paused") {
            match overview.overdue {
                Some(_) => warn("job_overdue", format!("job {job} is overdue: {reason}.")),
                None => warn(
                    "job_claimed_ahead",
                    format!("job {job} is stopped: {reason}. beehive_job_forget undoes that."),
                ),
            }
        }
        if overview.declaration.is_disputed(history.clock().now.wall) {
            let message = format!(
                "some hosts of job {job} bring a schedule that has been replaced. All run by the \
                 one in beehive_schedules."
            );
            warn("schedules_disagree", message);
        }
    });
    warnings
}
