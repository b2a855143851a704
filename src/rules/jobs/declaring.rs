//! Reading a job's declaration, and what a claim makes of it.
//!
//! A job has one schedule at a time. During a deploy, hosts bring the old and the new one in turn,
//! so a schedule that has been replaced is remembered, and does not replace its successor.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::progress::consistently;
use super::{Cron, Declaration, History, Schedule, Sightings};
use crate::time::{Clock, MINUTE, Micros, SECOND};
use crate::{BlockingTransaction, Obstacle, Uncommitted, WaitFor};

/// A replaced schedule returns once no host has brought the current one for this long.
const ROLLBACK_AFTER: Micros = 5 * MINUTE;
/// So many deploys may overlap.
const MOST_REPLACED: usize = 4;
/// A host that serves a job claims it at least every two minutes.
const HOST_GONE_AFTER: Micros = 150 * SECOND;
/// [`Sightings`] are written only once they are off by this much.
const PRECISION: Micros = SECOND;

impl Schedule {
    pub(super) fn cron(&self) -> Option<Cron> {
        Cron::parse(self.text.as_deref()?).ok()
    }

    /// Whether the two differ in their spelling at most.
    fn means(&self, other: &Self) -> bool {
        (self.text.is_none() || self.zone.eq_ignore_ascii_case(&other.zone))
            && (self.text == other.text || self.cron() == other.cron())
    }
}

fn hash_of(node: &str) -> i64 {
    let mut hasher = DefaultHasher::new();
    node.hash(&mut hasher);
    hasher.finish().cast_signed()
}

impl Sightings {
    fn with_claim(mut self, node: &str, is_current: bool, now: Micros) -> Self {
        let claimant = hash_of(node);
        if claimant != self.claimant {
            self.other_at = self.claimed_at;
        }
        match is_current {
            true => self.current_at = now,
            false => self.replaced_at = now,
        }
        Self {
            claimed_at: now,
            claimant,
            ..self
        }
    }

    fn differ_from(&self, other: &Self) -> bool {
        let moments = |it: &Self| [it.claimed_at, it.other_at, it.current_at, it.replaced_at];
        let mut pairs = moments(self).into_iter().zip(moments(other));
        pairs.any(|(own, others)| own.abs_diff(others) >= PRECISION.unsigned_abs())
    }

    /// Whether a node other than the latest claimant serves the job.
    pub(super) fn show_another_host(&self, now: Micros) -> bool {
        now.saturating_sub(self.other_at) < HOST_GONE_AFTER
    }
}

impl Declaration {
    /// The job's declaration, for a caller that may change it.
    pub(super) fn settled(history: &impl History) -> Result<Option<Self>, Obstacle> {
        let tuples = history.declarations();
        let writer_of = |it: &Self| BlockingTransaction::writing(it.uncommitted, it.allowance);
        match tuples.iter().find_map(writer_of) {
            Some(writer) => Err(Obstacle::behind(writer, WaitFor::AnyChange)),
            None => Ok(tuples.into_iter().next()),
        }
    }

    /// The job's declaration, for a reader.
    pub(super) fn committed(history: &impl History) -> Option<Self> {
        consistently(history, |writes| {
            history.declarations().into_iter().find(|tuple| {
                writes.extend(tuple.uncommitted);
                !tuple.uncommitted.is_some_and(Uncommitted::has_inserted)
            })
        })
    }

    /// What a claim makes of the `stored` declaration.
    pub(super) fn after_claim(
        stored: Option<&Self>,
        brought: &Schedule,
        node: &str,
        clock: &Clock,
    ) -> Self {
        let now = clock.now.wall;
        let mut new = stored.cloned().unwrap_or_else(|| Self {
            schedule: brought.clone(),
            ..Self::default()
        });
        let mut is_current = new.schedule.means(brought);
        if !is_current {
            let is_replaced = new.replaced.iter().any(|old| old.means(brought));
            // While the server was down, nobody could bring anything.
            let reopened = (clock.reopened()).min(clock.wall(clock.reopened(), clock.now));
            let last_brought = new.seen.current_at.max(reopened);
            if !is_replaced || new.is_retired || now - last_brought >= ROLLBACK_AFTER {
                new.replaced.retain(|old| !old.means(brought));
                let old = std::mem::replace(&mut new.schedule, brought.clone());
                new.replaced.insert(0, old);
                new.replaced.truncate(MOST_REPLACED);
                new.announced = None;
                new.seen.replaced_at = 0;
                is_current = true;
            }
        }
        new.seen = new.seen.with_claim(node, is_current, now);
        new.is_retired = false;
        new
    }

    /// Whether some hosts still bring a schedule that has been replaced.
    pub fn is_disputed(&self, now: Micros) -> bool {
        now.saturating_sub(self.seen.replaced_at) < ROLLBACK_AFTER
    }

    /// Stores this in place of `old`. That takes no transaction id if only the sightings differ.
    pub(super) fn store(self, history: &impl History, old: Option<&Self>, allowance: Micros) {
        let is_alike = |old: &&Self| {
            let seen = old.seen;
            **old
                == Self {
                    seen,
                    ..self.clone()
                }
        };
        match old.filter(is_alike) {
            Some(old) if self.seen.differ_from(&old.seen) => history.note_claim(old, self.seen),
            Some(_) => {}
            None => history.declare(old, Some(&Self { allowance, ..self })),
        }
    }
}
