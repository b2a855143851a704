//! The tokens whose guarded transactions are between their last check and their commit.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::Token;
use bytemuck::Zeroable;

use super::Board;

const MOST: usize = 32;

/// Exact for up to [`MOST`] tokens. Past that, neighbours share a range with those between them.
#[derive(Zeroable)]
pub struct Ranges {
    count: usize,
    ranges: [(Token, Token); MOST],
}

impl Board {
    /// `tokens` are sorted, and there is one at least.
    pub fn publish_guards(&self, tokens: &[Token]) {
        let mut slots = self.segment.write();
        let own = &mut slots[self.slot].guards;
        if own.count == 0 {
            self.header().guarded_commits.fetch_add(1, SeqCst);
        }
        let groups = tokens.chunks(tokens.len().div_ceil(MOST));
        own.count = groups.len();
        for (range, group) in own.ranges.iter_mut().zip(groups) {
            *range = (group[0], group[group.len() - 1]);
        }
    }

    /// In any backend.
    fn has_guards(&self) -> bool {
        self.header().guarded_commits.load(SeqCst) > 0
    }

    pub fn withdraw_guards(&self) {
        if self.has_guards()
            && std::mem::take(&mut self.segment.write()[self.slot].guards.count) > 0
        {
            self.header().guarded_commits.fetch_sub(1, SeqCst);
        }
    }

    pub fn is_guarded(&self, token: Token) -> bool {
        self.has_guards()
            && self.segment.read()[..self.slots_used()].iter().any(|slot| {
                let mut ranges = slot.guards.ranges[..slot.guards.count].iter();
                ranges.any(|(first, last)| (*first..=*last).contains(&token))
            })
    }
}
