//! Each new hold's token is unique, and greater than every token granted earlier.

use std::collections::HashMap;

use super::exclusion::is_exclusive;
use super::spans::Span;
use super::{Kind, Violation};
use crate::history::Time;

/// Checks the spans of one lock. Grants that a lagging standby lost count like any other.
pub fn check(spans: &[Span]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut by_token = HashMap::new();
    // For each grant so far, when it was acknowledged and the greatest grant up to then.
    let mut greatest: Vec<(Time, &Span)> = Vec::new();

    for span in spans.iter().filter(|span| span.is_new) {
        let token = span.hold.token;
        let earlier = greatest.partition_point(|(told, _)| *told < follows_grants_before(span));
        let greater = greatest[..earlier].last().map(|(_, other)| *other);
        let greater = greater.filter(|other| other.hold.token > token);

        if let Some(other) = by_token.insert(token, span).or(greater) {
            let (lock, before) = (span.hold.lock, other.hold.token);
            let summary = format!("{lock} gave token {token} after {before}");
            let evidence = [other.first, span.first];
            violations.push(Violation::new(Kind::TokenFell, summary, evidence));
        }
        let top = greatest.last().map(|(_, top)| *top);
        let top = top.filter(|top| top.hold.token > token).unwrap_or(span);
        greatest.push((span.from(), top));
    }
    violations
}

/// A time such that every grant acknowledged before it is certainly older than this one.
fn follows_grants_before(span: &Span) -> Time {
    match span.doubt {
        Some(unanswered) => unanswered,
        // Nothing else was granted between an exclusive grant and any moment at which it lasted.
        None if is_exclusive(span) && !span.is_empty() => span.from(),
        None => span.first.sent,
    }
}
