//! A path and a path above it never have two holders.

use super::spans::{Span, Spans};
use super::{Kind, Violation};
use crate::history::{Lock, Pool};

pub fn check(spans: &Spans) -> Vec<Violation> {
    let of = |lock: Lock| spans.get(&lock).into_iter().flatten();
    let mut violations = Vec::new();
    for above in Pool::Tree.locks() {
        let is_below = |lock: &Lock| lock.to_string().starts_with(&format!("{above}/"));
        for below in Pool::Tree.locks().filter(is_below) {
            violations.extend(overlaps(of(above).chain(of(below))));
        }
    }
    violations
}

/// The overlaps between spans of different locks. Those of one lock are reported elsewhere.
fn overlaps<'s>(spans: impl Iterator<Item = &'s Span<'s>>) -> Vec<Violation> {
    let mut spans = Vec::from_iter(spans.filter(|span| !span.is_empty()));
    spans.sort_by_key(|span| span.from());
    let (mut violations, mut live) = (Vec::new(), Vec::<&Span>::new());
    for span in spans {
        live.retain(|other| other.until > span.from());
        if let Some(other) = live.iter().find(|other| other.hold.lock != span.hold.lock) {
            let summary = format!(
                "{} got {} while {} could count on {}",
                span.first.node, span.hold.lock, other.first.node, other.hold.lock,
            );
            let evidence = other.evidence().chain([span.first]);
            violations.push(Violation::new(Kind::Overlap, summary, evidence));
        }
        live.push(span);
    }
    violations
}
