//! Which open transaction blocks a call, and how long it may stall before it is evicted.

use crate::liveness::{loss, recall};
use crate::{BlockingTransaction, Entry, Lane, Lock, Obstacle, WaitFor, Xid};

/// A taker's new hold is looked for among this many of the newest shared holds.
const NEWEST_SHARED: usize = 64;

/// The transaction that is changing this unsettled stake.
pub(crate) fn changing_stake(lock: &impl Lock, stake: &Entry) -> Option<BlockingTransaction> {
    let mut tuples = lock.stakes_of(&stake.holder);
    tuples.retain(|tuple| tuple.holder == stake.holder);
    // The transaction may have ended between the two reads.
    tuples.push(stake.clone());
    changing(lock, &tuples)
}

/// For an administrator, who waits for the transaction that is changing another holder's stake.
pub(crate) fn wait_if_changing(lock: &impl Lock, stake: &Entry) -> Result<(), Obstacle> {
    if stake.is_settled() {
        return Ok(());
    }
    let blocking = changing_stake(lock, stake);
    Err(Obstacle::behind(blocking, WaitFor::Transaction))
}

/// The transaction that is changing these tuples of one holder's stake.
pub(crate) fn changing(lock: &impl Lock, tuples: &[Entry]) -> Option<BlockingTransaction> {
    let holders_own = with_longest_lease(tuples)?;
    let xid = holders_own.xid;
    // A recall writes the hold's recall notice anew, with its own allowance.
    let mut recalled = tuples.iter().filter(|row| row.recall.is_some());
    let recall = recalled.find_map(|hold| {
        recall::notices_of(lock, hold).find(|it| it.recall.is_some() && it.is_being_inserted())
    });
    if let Some(notice) = recall {
        return Some(BlockingTransaction::anonymous(xid, notice.lease));
    }
    // Whoever ends another holder's stake writes a notice of that in the same transaction.
    let mut deleted = tuples.iter().filter(|row| row.is_being_deleted());
    let notice = deleted.find_map(|stake| loss::notice_of(lock, stake));
    Some(notice.map_or(holders_own, |notice| taking(lock, xid, &notice)))
}

/// The transaction that wrote this notice: a taker's, or an administrator's.
fn taking(lock: &impl Lock, xid: Xid, notice: &Entry) -> BlockingTransaction {
    let newest_shared = lock.lane(Lane::Shared).take(NEWEST_SHARED);
    let new_hold = (lock.lane(Lane::Exclusive).chain(newest_shared)).find(|hold| {
        let by_taker = hold.uncommitted.filter(|write| write.xid == xid);
        hold.is_hold()
            && hold.holder != notice.holder
            && by_taker.is_some_and(|write| write.has_inserted())
    });
    // The taker may have renewed its new hold with a longer lease since.
    let taker = new_hold.and_then(|hold| with_longest_lease(&lock.stakes_of(&hold.holder)));
    taker.map_or(BlockingTransaction::anonymous(xid, notice.lease), |taker| {
        BlockingTransaction {
            xid,
            allowance: taker.allowance.max(notice.lease),
            ..taker
        }
    })
}

fn with_longest_lease(tuples: &[Entry]) -> Option<BlockingTransaction> {
    let changed = tuples.iter();
    let changed =
        changed.filter_map(|row| Some(BlockingTransaction::acting_for(row.uncommitted?.xid, row)));
    changed.max_by_key(|blocking| blocking.allowance)
}

/// Another transaction is changing these tuples of one holder's stake.
pub(crate) fn obstacle(lock: &impl Lock, tuples: &[Entry], wait_for: WaitFor) -> Obstacle {
    Obstacle::behind(changing(lock, tuples), wait_for)
}
