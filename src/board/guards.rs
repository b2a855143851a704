//! The tokens whose guarded transactions are between their last check and their commit.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use beehive_rules::Token;

use super::Board;
use super::layout::MOST_RANGES;

/// The tokens that were published at one moment.
pub struct GuardedTokens(Vec<RangeInclusive<Token>>);

impl GuardedTokens {
    pub fn contains(&self, token: Token) -> bool {
        self.0.iter().any(|range| range.contains(&token))
    }
}

impl Board {
    /// `tokens` are sorted, and there is at least one.
    pub fn publish_guards(&self, tokens: &[Token]) {
        let groups = tokens.chunks(tokens.len().div_ceil(MOST_RANGES));
        let mut slots = self.segment.write();
        if slots[self.slot].guarded_ranges == 0 {
            self.header().guarded_commits.fetch_add(1, SeqCst);
        }
        slots[self.slot].guarded_ranges = groups.len();
        for ([first, last], group) in self.atomics(self.slot).guards.iter().zip(groups) {
            first.store(group[0], Relaxed);
            last.store(group[group.len() - 1], Relaxed);
        }
    }

    fn has_any_backend_guards(&self) -> bool {
        self.header().guarded_commits.load(SeqCst) > 0
    }

    pub fn withdraw_guards(&self) {
        if !self.has_any_backend_guards() {
            return;
        }
        let ranges = std::mem::take(&mut self.segment.write()[self.slot].guarded_ranges);
        if ranges > 0 {
            self.header().guarded_commits.fetch_sub(1, SeqCst);
        }
    }

    pub fn guarded_tokens(&self) -> GuardedTokens {
        if !self.has_any_backend_guards() {
            return GuardedTokens(Vec::new());
        }
        let slots = self.segment.read();
        let ranges = (0..self.slots_used())
            .flat_map(|slot| &self.atomics(slot).guards[..slots[slot].guarded_ranges])
            .map(|[first, last]| first.load(Relaxed)..=last.load(Relaxed));
        GuardedTokens(ranges.collect())
    }
}
