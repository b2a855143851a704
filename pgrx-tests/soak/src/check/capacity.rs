//! Weights never pass the limit that held at their grant, and a conversion has no gap.

use super::exclusion::is_exclusive;
use super::spans::{Span, Spans};
use super::{Kind, Violation};
use crate::history::{Event, History, Mode, Op, Pool};
use crate::limits::{HIGH_LIMIT, LOW_LIMIT};

pub fn check(history: &History, spans: &Spans) -> Vec<Violation> {
    let mut violations = Vec::from_iter(spans.values().flat_map(|spans| gaps(spans)));
    if let Some(weighted) = spans.get(&Pool::Weighted.lock(0)) {
        violations.extend(excesses(history, weighted));
    }
    violations
}

fn weight(span: &Span) -> u8 {
    match span.hold.terms.mode {
        Mode::Weight(weight) => weight,
        _ => 1,
    }
}

/// The grants that came on top of holds which were certain during all of the granting call, and
/// passed the greatest limit that can have been in force during that call.
fn excesses(history: &History, spans: &[Span]) -> Vec<Violation> {
    let is_change = |event: &&Event| matches!(event.op, Op::RaiseLimit | Op::LowerLimit);
    let mut changes = Vec::from_iter(history.events.iter().filter(is_change));
    changes.sort_by_key(|change| change.sent);
    let (mut violations, mut live) = (Vec::new(), Vec::<&Span>::new());
    for span in spans.iter().filter(|span| !span.is_empty()) {
        live.retain(|other| other.until > span.from());
        let is_low = span.is_new && span.doubt.is_none() && was_low(&changes, span.first);
        let (limit, since) = match is_low {
            true => (LOW_LIMIT, span.first.sent),
            false => (HIGH_LIMIT, span.from()),
        };
        let beside = Vec::from_iter(live.iter().filter(|other| other.from() <= since));
        let used: u32 = beside.iter().map(|other| u32::from(weight(other))).sum();
        if used + u32::from(weight(span)) > u32::from(limit) {
            let summary = format!("{} was granted past its limit of {limit}", span.hold.lock);
            let evidence = beside.iter().flat_map(|other| other.evidence());
            let evidence = evidence.chain([span.first]);
            violations.push(Violation::new(Kind::TooManyPermits, summary, evidence));
        }
        live.push(span);
    }
    violations
}

/// Whether the low limit was certainly in force for all of this call. A change that got no answer
/// may have been made after the next one.
fn was_low(changes: &[&Event], call: &Event) -> bool {
    match changes[..changes.partition_point(|change| change.sent <= call.told)] {
        [.., previous, _] if previous.reply.is_failure() => false,
        [.., last] => {
            (last.op, last.server) == (Op::LowerLimit, call.server)
                && last.reply.is_success()
                && last.told < call.sent
        }
        [] => false,
    }
}

/// The conversions that succeeded although a later writer had been granted the lock.
fn gaps(spans: &[Span]) -> Vec<Violation> {
    let conversions = spans.iter().filter_map(|old| {
        let call = old.release.filter(|call| call.op == Op::Convert)?;
        let lease_end = call.sent + old.hold.terms.lease;
        (call.reply.is_success() && call.told < lease_end).then_some((old, call))
    });
    let gap = |(old, call): (&Span, &Event)| {
        let during = |time| spans.partition_point(|span| span.from() < time);
        let writer = spans[during(old.from())..during(call.told)]
            .iter()
            .find(|other| {
                is_exclusive(other)
                    && other.hold.token > old.hold.token
                    && other.first.server == call.server
                    && other.first.node != call.node
            })?;
        let (lock, node) = (old.hold.lock, writer.first.node);
        let summary = format!("{node} got {lock} while {} converted it", call.node);
        let evidence = [old.first, writer.first, call];
        Some(Violation::new(Kind::ConversionGap, summary, evidence))
    };
    conversions.filter_map(gap).collect()
}
