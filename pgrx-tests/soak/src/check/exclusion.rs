//! Holds that conflict never overlap, and a semaphore never has too many.

use super::spans::Span;
use super::{Kind, Violation};
use crate::history::Mode;

/// Checks the spans of one lock.
pub fn check(spans: &[Span]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut live: Vec<&Span> = Vec::new();
    for span in spans.iter().filter(|span| !span.is_empty()) {
        live.retain(|other| other.until > span.from());
        let (lock, at) = (span.hold.lock, span.from().as_secs_f64());
        let conflicts = |other: &Span| [other, span].iter().any(|one| is_exclusive(one));

        if let Some(other) = live.iter().find(|other| conflicts(other)) {
            let summary = format!(
                "{} got {lock} at {at:.6}, but {} could count on it until {:.6}",
                span.first.node,
                other.first.node,
                other.until.as_secs_f64(),
            );
            let evidence = other.evidence().chain([span.first]);
            violations.push(Violation::new(Kind::Overlap, summary, evidence));
        } else if let Mode::Permit(limit) = span.hold.terms.mode
            && live.len() >= usize::from(limit)
        {
            let summary = format!("{lock} had more than {limit} holders at {at:.6}");
            let evidence = live.iter().flat_map(|other| other.evidence());
            let evidence = evidence.chain([span.first]);
            violations.push(Violation::new(Kind::TooManyPermits, summary, evidence));
        }
        live.push(span);
    }
    violations
}

pub fn is_exclusive(span: &Span) -> bool {
    span.hold.terms.mode == Mode::Exclusive
}
