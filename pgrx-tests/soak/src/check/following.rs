//! A follower is told the same version twice only if the live holds were the same.

use std::collections::BTreeMap;

use super::spans::{Span, Spans};
use super::{Kind, Violation};
use crate::history::{Event, FaultKind, History, Op, Pool, Reply};

pub fn check(history: &History, spans: &Spans) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (pool, repeats) in repeats(history) {
        let of_pool = spans.iter().filter(|(lock, _)| lock.pool == pool);
        for span in of_pool.flat_map(|(_, spans)| spans) {
            let later = &repeats[repeats.partition_point(|[_, it]| it.told < span.from())..];
            let mut near = later.iter().take_while(|[it, _]| it.sent <= span.until);
            let missed = near.find(|calls| tells_apart(span, calls));
            violations.extend(missed.map(|&calls| {
                let summary = format!("a follower missed a change of {}", span.hold.lock);
                Violation::new(Kind::ChangeMissed, summary, span.evidence().chain(calls))
            }));
        }
    }
    violations
}

/// For each pool, its follower's successive calls that gave one version. Those near a crash or a
/// failover are left out, since that may undo a change.
fn repeats(history: &History) -> BTreeMap<Pool, Vec<[&Event; 2]>> {
    let mut latest = BTreeMap::new();
    let mut repeats = BTreeMap::<_, Vec<_>>::new();
    for call in &history.events {
        if let (Reply::Version(version), Some(lock)) = (&call.reply, call.lock)
            && let Some((previous, seen)) = latest.insert(lock.pool, (call, version))
            && seen == version
            && !history.had_fault(&(previous.sent..call.told), FaultKind::disconnects)
        {
            repeats.entry(lock.pool).or_default().push([previous, call]);
        }
    }
    repeats
}

/// Whether the hold was live throughout one of the calls, and did not exist during the other.
fn tells_apart(span: &Span, [first, second]: &[&Event; 2]) -> bool {
    // After its first lease, a hold may have been expired until a late renewal.
    let live_until = span.until.min(span.first.sent + span.hold.terms.lease);
    let was_live = |call: &Event| span.from() < call.sent && call.told < live_until;
    let came_later = span.is_new && first.told < span.doubt.unwrap_or(span.first.sent);
    let went_earlier = span.release.is_some_and(|release| {
        matches!(release.op, Op::Unlock | Op::Release | Op::ReleaseNode)
            && release.reply.is_success()
            && release.told < second.sent
    });
    (came_later && was_live(second)) || (was_live(first) && went_earlier)
}
