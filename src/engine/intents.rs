//! Going from a lock's intents to the paths below it: to end those that have expired, and to find
//! an intent whose path has gone.

use beehive_rules::paths::intent;
use beehive_rules::{BATCH_ROWS, Change, Entry, Lane, Obstacle, Outcome, Plan, Stop, Takeover};

use super::Call;
use crate::store::Named;

impl Call {
    /// Ends the expired paths below a lock, each under its own mutex, unless one is live after all.
    #[cold]
    pub(super) fn take_over_paths(&self, name: &str, takeover: &Takeover) -> Result<(), Obstacle> {
        for lane in Lane::INTENTS {
            let mut after = None;
            loop {
                let intents = self.with_lock(name, |lock| lock.batch(lane, after, BATCH_ROWS));
                let Some(last) = intents.last() else { break };
                after = Some(last.place);
                for row in intents.iter().filter(|row| takeover.concerns(row)) {
                    self.take_over_path(name, row, takeover)?;
                }
            }
        }
        Ok(())
    }

    fn take_over_path(&self, name: &str, row: &Entry, takeover: &Takeover) -> Result<(), Obstacle> {
        let taker = &takeover.taker;
        let below = row.path.as_ref().map_or(name, |path| &path.name);
        let has_stake = loop {
            let applied = self.with_lock(below, |lock| {
                intent::take_over(lock, row, takeover).map(|plan| self.apply(lock, taker, plan))
            });
            match applied {
                Ok(Some(has_stake)) => break has_stake,
                Err(Stop::Blocked(obstacle)) => return Err(obstacle),
                Ok(None) => {}
                Err(stop) => unreachable!("a takeover is only ever blocked, and not {stop:?}"),
            }
        };
        if !has_stake {
            self.with_lock(name, |lock| {
                let stray = lock.fetch(row.id).filter(Entry::is_settled);
                let changes = Vec::from_iter(stray.map(Change::Delete));
                self.apply(lock, taker, Plan::new((), Outcome::IntentRemoved, changes))
            });
        }
        Ok(())
    }

    /// Removes an old intent for the cleanup, if its stake has gone for good. That happens when an
    /// error comes after the stake was discarded and before the intent was. Answers whether the
    /// intent was removed, or none if it was skipped, as when another backend has a mutex.
    #[cold]
    pub(super) fn remove_if_stray(&self, candidate: &Named, may_wait: bool) -> Option<bool> {
        let store = self.store();
        let (_, row) = candidate;
        let below = (row.path.as_ref()?.name.clone(), row.clone());
        let lock = store.lock_row(&below, may_wait)?;
        lock.see_from_outside();
        if intent::stake(&lock, row).is_some() {
            return Some(false);
        }
        drop(lock);
        let lock = store.lock_row(candidate, may_wait)?;
        let stray = lock.fetch(row.id).filter(Entry::is_settled)?;
        let plan = Plan::new(true, Outcome::CleanedUp, vec![Change::Discard(stray)]);
        self.apply(&lock, &row.holder, plan)
    }
}
