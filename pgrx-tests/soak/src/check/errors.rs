//! Every error has a cause, every call ends, and what a call reports is what it did.

use std::collections::HashMap;
use std::ops::Range;

use super::recalls::Recalls;
use super::{Kind, Violation};
use crate::history::{CANCELLED, Event, FaultKind, History, Op, Reply, Time};
use crate::limits::{AFTERMATH, HANG, SHORTEST_LEASE};

/// What the server or PgBouncer says as it closes or refuses a connection.
const DISCONNECTED: [&str; 4] = ["57P01", "57P02", "57P03", "08P01"];

/// What beehive says as it closes a connection whose commit the standby has not confirmed.
const UNCONFIRMED: &str = "08007";

/// What a standby answers to a write. PgBouncer keeps its clients when their server becomes one.
const READ_ONLY: &str = "25006";

/// What a library gives that does not fit the database.
const MISMATCH: &str = "42P16";

/// What a call gives that would close a circle of waits through a command on beehive's tables.
const DEADLOCK: &str = "40P01";

/// What an administrator's call gives once it has waited this long for an open transaction, such as
/// one whose commit waits for a standby.
const GAVE_UP: &str = "55P03";
const ADMINISTRATORS_WAIT: Time = Time::from_secs(3);

/// What is known of a client from its calls so far.
#[derive(Default)]
struct Past<'h> {
    previous: Option<&'h Event>,
    /// The end of its last transaction that stayed open for long enough to be evicted.
    stalled: Option<Time>,
    /// Its last call for a hold that its connection keeps.
    kept: Option<&'h Event>,
}

pub fn check(history: &History) -> Vec<Violation> {
    let crashes = history.crashes.iter();
    let mut violations: Vec<_> = crashes
        .map(|line| Violation::new(Kind::Crash, line.clone(), []))
        .collect();
    let mut pasts = HashMap::<u8, Past>::new();
    let recalls = Recalls::of(history);

    for event in &history.events {
        let past = pasts.entry(event.client).or_default();
        if event.in_steps && event.duration() >= SHORTEST_LEASE {
            past.stalled = Some(event.told);
        }
        if let Some((kind, what)) = judge(history, &recalls, past, event) {
            let evidence = past.previous.into_iter().chain([event]);
            violations.push(Violation::new(
                kind,
                format!("{} {what}", event.op),
                evidence,
            ));
        }
        past.previous = Some(event);
        if event.op == Op::AcquireKeepAlive {
            past.kept = Some(event);
        }
    }
    violations
}

fn judge(
    history: &History,
    recalls: &Recalls,
    past: &Past,
    event: &Event,
) -> Option<(Kind, &'static str)> {
    match &event.reply {
        _ if event.duration() > HANG => Some((Kind::Hang, "hung")),
        // A client may pass on the error of a call that it gave up, which takes no fault.
        _ if event.op.is_order() => None,
        Reply::Phantom => Some((Kind::NotUndone, "found a hold that was never granted")),
        Reply::Lapsed if history.may_be_unconfirmed(&(event.sent..event.told)) => None,
        Reply::Lapsed if recalls.during(event.lock, event.sent..event.told).count() > 0 => None,
        Reply::Lapsed if event.duration() < SHORTEST_LEASE => {
            Some((Kind::HoldLost, "reported a grant that it did not make"))
        }
        Reply::Failed { sqlstate, .. } => {
            let explained = match sqlstate.as_deref() {
                _ if event.reply.is_paused() && may_be_told_to_wait(history, event) => true,
                code if code.is_none_or(|code| code == UNCONFIRMED)
                    && may_have_left_standby_behind(history, event) =>
                {
                    true
                }
                Some(MISMATCH) => met_upgrade(history, past, event),
                code => {
                    // A client learns of a closed connection at its next call, so the cause may lie
                    // in the one before.
                    let since = past.previous.map_or(Time::ZERO, |previous| previous.sent);
                    let may_be_evicted = past.stalled.is_some_and(|end| since <= end + AFTERMATH);
                    is_explained(history, code, &(since..event.told))
                        || (is_disconnection(code)
                            && (may_be_evicted || outstayed_recall(recalls, past, event)))
                }
            };
            (!explained).then_some((Kind::UnexpectedError, "failed, and no fault explains it"))
        }
        _ => None,
    }
}

/// Whether the connection may have been closed for keeping a hold for a lease after its recall.
fn outstayed_recall(recalls: &Recalls, past: &Past, event: &Event) -> bool {
    let latest = event.told.saturating_sub(SHORTEST_LEASE);
    (past.kept).is_some_and(|kept| recalls.during(kept.lock, kept.sent..latest).count() > 0)
}

/// A heartbeat is refused even after the pause, until its node has renewed its holds by name.
fn may_be_told_to_wait(history: &History, event: &Event) -> bool {
    match event.op {
        Op::Renew | Op::GuardedWrite | Op::Convert => history.may_be_paused(event),
        Op::Heartbeat => {
            (history.pauses()).any(|pause| pause.server == event.server && pause.from <= event.told)
        }
        _ => false,
    }
}

/// Whether the call's wait for the asynchronous standbys may have been cancelled. Of the clients'
/// calls, only a permanent job has such a wait.
fn may_have_left_standby_behind(history: &History, event: &Event) -> bool {
    history.is_asynchronous
        && event.op == Op::PermanentJob
        && history.had_fault(&(event.sent..event.told), FaultKind::cancels)
}

/// Whether the call was under way during an upgrade. A guarded write is dated by its COMMIT, but its
/// guard may have come right after the client's previous call.
fn met_upgrade(history: &History, past: &Past, event: &Event) -> bool {
    let began = match past.previous {
        Some(previous) if event.op == Op::GuardedWrite => previous.told,
        _ => event.sent,
    };
    let mut upgrades = history.faults.iter().filter(|it| it.kind.is_upgrade());
    upgrades.any(|upgrade| upgrade.start <= event.told && began <= upgrade.end)
}

pub fn is_disconnection(sqlstate: Option<&str>) -> bool {
    sqlstate.is_none_or(|code| DISCONNECTED.contains(&code))
}

/// Whether a fault in this time gives any call this error.
pub fn is_explained(history: &History, sqlstate: Option<&str>, during: &Range<Time>) -> bool {
    let was_disconnected = || history.had_fault(during, FaultKind::disconnects);
    match sqlstate {
        Some(GAVE_UP)
            if during.end - during.start >= ADMINISTRATORS_WAIT
                && history.may_be_unconfirmed(during) =>
        {
            true
        }
        Some(code) if CANCELLED.contains(&code) => history.had_fault(during, FaultKind::cancels),
        Some(MISMATCH) => history.had_fault(during, FaultKind::is_upgrade),
        Some(DEADLOCK) => history.had_fault(during, FaultKind::locks_tables),
        Some(READ_ONLY) => history.has_patroni && was_disconnected(),
        Some(UNCONFIRMED) => history.may_be_unconfirmed(during),
        // The driver may report 08007 as no more than a closed connection, and so does PgBouncer.
        code => {
            is_disconnection(code) && (was_disconnected() || history.may_be_unconfirmed(during))
        }
    }
}
