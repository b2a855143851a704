//! The ledger has every row that was promised, and none from a stale holder or a second run.

use std::collections::{BTreeMap, HashMap};

use super::losses::Losses;
use super::spans::{Span, Spans};
use super::{Kind, Violation};
use crate::history::{Event, History, Lock, Pool, Reply, Row};

type Write<'h> = (Row, &'h Event);

pub fn check(history: &History, spans: &Spans, losses: &Losses) -> Vec<Violation> {
    let rows: HashMap<_, _> = history.ledger.iter().map(|row| (row.id, *row)).collect();
    let mut violations = Vec::new();
    let mut writes = BTreeMap::<Lock, Vec<Write>>::new();

    for event in &history.events {
        let (Some(id), Some(lock)) = (event.row, event.lock) else {
            continue;
        };
        match (rows.get(&id), &event.reply) {
            (Some(&row), Reply::Committed { .. } | Reply::Failed { .. })
                if !event.reply.is_cancelled() =>
            {
                writes.entry(lock).or_default().push((row, event));
            }
            (Some(_), _) => {
                let summary = format!(
                    "a write under {lock} was refused, cancelled or rolled back, yet stayed"
                );
                violations.push(Violation::new(Kind::NotUndone, summary, [event]));
            }
            (None, Reply::Committed { durable: true })
                if !losses.may_include(event.server, event.told) =>
            {
                let summary = format!("a committed write under {lock} is gone");
                violations.push(Violation::new(Kind::WriteLost, summary, [event]));
            }
            (None, _) => {}
        }
    }

    for (lock, mut writes) in writes {
        writes.sort_by_key(|(row, _)| row.position);
        violations.extend(check_order(lock, &writes));
        if let Some(spans) = spans.get(&lock) {
            violations.extend(check_fence(history, spans, &writes));
        }
    }
    violations
}

/// Each writer saw its predecessor's row and had no older token. A period has one row.
fn check_order(lock: Lock, writes: &[Write]) -> impl Iterator<Item = Violation> {
    writes.windows(2).filter_map(move |pair| {
        let ((earlier, a), (later, b)) = (pair[0], pair[1]);
        let (kind, what) = if lock.pool == Pool::Period {
            (Kind::JobRanTwice, "two runs of it committed")
        } else if earlier.position == later.position {
            (Kind::StaleWrite, "two writers did not see each other's row")
        } else if earlier.token > later.token {
            (Kind::StaleWrite, "a write followed one with a newer token")
        } else {
            return None;
        };
        Some(Violation::new(kind, format!("{lock}: {what}"), [a, b]))
    })
}

/// No COMMIT went through that was sent after a successor had been told of its grant.
fn check_fence(history: &History, spans: &[Span], writes: &[Write]) -> Vec<Violation> {
    let grants: Vec<_> = spans
        .iter()
        .filter(|span| span.is_new && !history.may_have_lost(span.first))
        .collect();
    let newest: Vec<_> = grants
        .iter()
        .scan(grants.first(), |top, span| {
            *top = top
                .filter(|top| top.hold.token > span.hold.token)
                .or(Some(span));
            *top
        })
        .collect();

    let stale = |&(row, write): &Write| {
        let known = grants.partition_point(|span| span.from() < write.sent);
        let successor = newest[..known].last()?;
        let Span { hold, first, .. } = successor;
        (hold.token > row.token).then(|| {
            let summary = format!("{} was written with the old token {}", hold.lock, row.token);
            Violation::new(Kind::StaleWrite, summary, [first, write])
        })
    };
    writes.iter().filter_map(stale).collect()
}
