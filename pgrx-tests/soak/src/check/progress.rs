//! A server that granted nothing would break no other promise, so a run must show it at work.

use std::collections::HashMap;
use std::time::Duration;

use strum::IntoEnumIterator;

use super::{Kind, Violation};
use crate::history::{Event, Fault, History, Lock, Op};
use crate::limits::RECOVERY;

/// For each fault and contended lock, how long after the fault's end the lock changed hands.
pub fn recovery_times(history: &History) -> Vec<(&Fault, Lock, Option<Duration>)> {
    let mut handovers = HashMap::<Lock, Vec<&Event>>::new();
    for event in &history.events {
        for lock in event.handovers() {
            handovers.entry(lock).or_default().push(event);
        }
    }
    let mut times = Vec::new();
    for lock in Lock::contended() {
        let mut grants = handovers.remove(&lock).unwrap_or_default();
        grants.sort_by_key(|grant| grant.told);
        for fault in &history.faults {
            let later = &grants[grants.partition_point(|grant| grant.told < fault.end)..];
            let first = later.iter().find(|grant| grant.sent >= fault.end);
            times.push((fault, lock, first.map(|grant| grant.told - fault.end)));
        }
    }
    times
}

pub fn check(history: &History) -> Vec<Violation> {
    [stalled_locks(history), stalled_applications(history)].concat()
}

/// Every application gets a lock soon after every fault.
fn stalled_applications(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (&client, name) in &history.applications {
        let own = Vec::from_iter(history.events.iter().filter(|it| it.client == client));
        for Fault { kind, end, .. } in &history.faults {
            let in_time = own.iter().copied().filter(|it| it.told <= *end + RECOVERY);
            let mut later = in_time.clone().filter(|it| it.sent >= *end);
            if !later.any(|it| it.op == Op::Enter && it.reply.is_success()) {
                let summary = format!("{name} got no lock within {RECOVERY:?} of {kind}");
                let last = in_time.rev().take(2);
                violations.push(Violation::new(Kind::NoProgress, summary, last));
            }
        }
    }
    violations
}

/// Every contended lock changes hands soon after every fault.
fn stalled_locks(history: &History) -> Vec<Violation> {
    let mut times = recovery_times(history);
    times.retain(|(_, _, time)| time.is_none_or(|time| time > RECOVERY));
    let stalled = |(fault, lock, _): (&Fault, Lock, _)| {
        let (kind, deadline) = (fault.kind, fault.end + RECOVERY);
        let in_time = history.events.iter().filter(|event| event.told <= deadline);
        let holds = in_time.clone().filter(|event| {
            let mut holds = event.reply.holds().iter();
            holds.any(|hold| hold.lock == lock)
        });
        let calls = in_time.filter(|event| event.lock == Some(lock));
        let evidence = holds.max_by_key(|event| event.told).into_iter();
        let evidence = evidence.chain(calls.max_by_key(|event| event.told));
        let summary = format!("nobody got {lock} within {RECOVERY:?} of {kind}");
        Violation::new(Kind::NoProgress, summary, evidence)
    };
    times.into_iter().map(stalled).collect()
}

/// Every kind of operation succeeded at least once, and every application kept a lock to the end.
pub fn coverage(history: &History) -> Vec<Violation> {
    let succeeded = |op| {
        let mut events = history.events.iter();
        events.any(|event| event.op == op && event.reply.is_success())
    };
    let kept_a_lock = |client| {
        let mut own = history.events.iter().filter(|event| event.client == client);
        own.any(|event| event.op == Op::Leave && event.reply.is_success())
    };
    let is_upgrade = history.faults.iter().any(|fault| fault.kind.is_upgrade());
    let is_optional = |op: Op| op.is_order() || (op.is_new() && is_upgrade);
    let missing = Op::iter().filter(|&op| !is_optional(op) && !succeeded(op));
    let idle = (history.applications.iter()).filter(|&(&client, _)| !kept_a_lock(client));
    (missing.map(|op| format!("{op} never succeeded")))
        .chain(idle.map(|(_, name)| format!("{name} never kept a lock")))
        .map(|summary| Violation::new(Kind::NotExercised, summary, []))
        .collect()
}
