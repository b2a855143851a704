//! An administrator recalling holds. [`crate::liveness::recall`] says what that means for them.
//!
//! `allowance` is how long the administrator's open transaction may stall before it is evicted.

use std::rc::Rc;

use crate::leases::force::matches;
use crate::limits::NAME_CHARACTERS;
use crate::liveness::expiry::{self, Lease};
use crate::liveness::recall::{notice, notices_of};
use crate::liveness::{blocking, is_lost_to_holder};
use crate::time::Micros;
use crate::{
    BATCH_ROWS, Change, Decision, Entry, Event, Lane, Lock, Outcome, Plan, Recall, Stop, TokenCheck,
};

/// Recalls the holds that match `node` and `token`, and answers how many they are, with those that
/// were recalled before. An exclusive hold's row is written in either case, so that the hold cannot
/// end before this transaction has.
pub fn recall(
    lock: &impl Lock,
    node: Option<&str>,
    token: TokenCheck,
    allowance: Micros,
) -> Decision<i64> {
    let holds = (lock.lanes(Lane::HOLDS)).filter(|row| matches(row, node, token));
    recall_all(lock, holds, allowance)
}

/// Recalls the matching holds among `rows`, after [`recall`] has answered [`Stop::TooManyRows`].
/// `rows` are at most [`BATCH_ROWS`] rows of that lane, read through this `lock`. It answers 0,
/// since [`recall`] counts those holds afterwards.
pub fn clear(
    lock: &impl Lock,
    node: Option<&str>,
    token: TokenCheck,
    allowance: Micros,
    rows: Vec<Entry>,
) -> Decision<i64> {
    let holds = rows.into_iter().filter(|row| matches(row, node, token));
    Ok(recall_all(lock, holds, allowance)?.map(|_| 0))
}

fn recall_all(
    lock: &impl Lock,
    holds: impl Iterator<Item = Entry>,
    allowance: Micros,
) -> Decision<i64> {
    let mut count = 0;
    let mut to_write = Vec::new();
    for hold in holds {
        blocking::wait_if_changing(lock, &hold)?;
        // Nobody works under these.
        if hold.is_finished() || hold.is_given_up() || is_lost_to_holder(lock, &hold) {
            continue;
        }
        count += 1;
        if hold.recall.is_none() || hold.lane == Lane::Exclusive {
            if to_write.len() == BATCH_ROWS {
                return Err(Stop::TooManyRows(hold.lane));
            }
            to_write.push(hold);
        }
    }

    let mut changes = Vec::new();
    for old in to_write {
        let mut new = old.clone();
        if old.recall.is_none() {
            new = with_last_lease(lock, &old);
            new.recall = Some(Rc::new(Recall {
                at: lock.clock().now.wall,
                reason: None,
            }));
            changes.push(Change::Log(Event::Recall, old.clone()));
        }
        changes.extend(notices_of(lock, &old).map(Change::Delete));
        changes.push(Change::Insert(notice(lock, &new, allowance)));
        changes.push(Change::amend(old, new));
    }
    Ok(Plan::new(count, Outcome::Recalled, changes))
}

/// The hold with a stamp from which its row alone gives all the time that its holder counts on.
fn with_last_lease(lock: &impl Lock, hold: &Entry) -> Entry {
    let clock = lock.clock();
    let mut new = expiry::without_earlier_keeper(clock, hold).unwrap_or_else(|| hold.clone());
    if expiry::keeper(clock, hold).is_some() {
        new.stamp = clock.now;
        return new;
    }
    for beat in expiry::heartbeats(lock, hold) {
        if clock.steady(beat.stamp) > clock.steady(new.stamp) {
            new.stamp = beat.stamp;
        }
    }
    // After a crash, a heartbeat may stand for later ones that were lost, though for none that is yet
    // to come: the pause after a promotion may be ended early, so its end is not written down.
    let until = (Lease::with_heartbeats(lock, hold).until).min(clock.now.steady + hold.lease);
    if expiry::own_expiry(clock, &new) < until {
        new.stamp = (new.stamp).after(until - new.lease - clock.steady(new.stamp));
    }
    new
}

/// The holds that these changes recall, each as it was and as it is to be.
pub fn recalled_by(changes: &[Change]) -> impl Iterator<Item = (&Entry, &Entry)> {
    let updates = (changes.iter()).filter_map(|change| change.removed().zip(change.written()));
    updates.filter(|(old, new)| old.recall.is_none() && new.recall.is_some())
}

/// Whether no heartbeat has renewed one of those holds since the plan was made. The engine asks
/// while it holds off their nodes' heartbeats, so that each one either counts or finds the notice.
pub fn counts_all_heartbeats(lock: &impl Lock, changes: &[Change]) -> bool {
    recalled_by(changes).all(|(old, new)| with_last_lease(lock, old).stamp == new.stamp)
}

/// Puts the call's reason into the rows of the holds that these changes recall. Every decision reads
/// those rows, so they get only its beginning. The event has all of it.
pub fn give_reason(changes: &mut [Change], reason: &str) {
    let tokens = Vec::from_iter(recalled_by(changes).map(|(_, new)| new.token));
    let reason: Rc<str> = String::from_iter(reason.chars().take(NAME_CHARACTERS)).into();
    for change in changes {
        if let Change::Insert(new) | Change::Update { new, .. } = change
            && let Some(recall) = &mut new.recall
            && tokens.contains(&new.token)
        {
            Rc::make_mut(recall).reason = Some(reason.clone());
        }
    }
}
