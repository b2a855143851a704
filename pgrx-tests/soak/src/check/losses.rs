//! Which commits a lagging standby may have missed.
//!
//! A standby has the log up to some point, and nothing after it. So if a row of the ledger outlived
//! its server, every commit that this server had acknowledged before must have too.

use std::collections::{HashMap, HashSet};

use crate::history::{Effect, History, Time};

/// For each server that was replaced by a lagging one, the time from which its commits may be lost.
pub struct Losses(HashMap<u16, Time>);

impl Losses {
    pub fn of(history: &History) -> Self {
        let announced = history.effects().filter_map(|effect| match effect {
            Effect::LostCommits { server, since } => Some((server, since)),
            _ => None,
        });
        let mut losses: HashMap<_, _> = announced.collect();
        let rows: HashSet<_> = history.ledger.iter().map(|row| row.id).collect();
        for event in &history.events {
            if event.row.is_some_and(|id| rows.contains(&id))
                && let Some(since) = losses.get_mut(&event.server)
            {
                *since = event.sent.max(*since);
            }
        }
        Self(losses)
    }

    /// Whether a commit that `server` acknowledged at `told` may be gone.
    pub fn may_include(&self, server: u16, told: Time) -> bool {
        self.0.get(&server).is_some_and(|&since| told >= since)
    }
}
