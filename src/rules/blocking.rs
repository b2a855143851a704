//! An open transaction that blocks a call, and how long it may stall before it is evicted.

use std::rc::Rc;

use crate::time::{Micros, NEVER};
use crate::{Entry, Lane, Lock, Token, Uncommitted, Xid, loss};

/// A taker's new hold is looked for among this many of the newest shared holds.
const NEWEST_SHARED: usize = 64;

#[derive(Clone, Debug)]
pub struct BlockingTransaction {
    pub xid: Xid,
    /// For how long the transaction may wait for its client. This is always a lease that the
    /// transaction's own caller chose, never that of a holder whose claim it is ending, or of the
    /// blocked caller. [`NEVER`] if the rows do not tell.
    pub allowance: Micros,
    /// The node that the transaction acts for, if the rows tell. For a forced unlock they do not.
    pub node: Option<Rc<str>>,
    /// That node's thread, or empty.
    pub thread: Rc<str>,
    /// The token of that holder's hold, if it has one.
    pub token: Option<Token>,
}

impl BlockingTransaction {
    /// A transaction that acts for the holder of this claim.
    pub(crate) fn acting_for(xid: Xid, claim: &Entry) -> Self {
        Self {
            xid,
            allowance: claim.lease,
            node: Some(claim.holder.node.clone()),
            thread: claim.holder.thread.clone(),
            token: claim.is_hold().then_some(claim.token),
        }
    }

    /// A transaction of which the rows do not tell whom it acts for.
    fn anonymous(xid: Xid, allowance: Micros) -> Self {
        Self {
            xid,
            allowance,
            node: None,
            thread: Rc::default(),
            token: None,
        }
    }

    /// The transaction that is changing a row which belongs to no holder, and which has its
    /// writer's allowance `stored` in it. A version that is being deleted has that of an earlier
    /// writer.
    pub(crate) fn writing(write: Uncommitted, stored: Micros) -> Self {
        let allowance = if write.has_inserted() { stored } else { NEVER };
        Self::anonymous(write.xid, allowance)
    }

    /// The transaction that is changing this unsettled claim.
    pub(crate) fn changing_claim(lock: &impl Lock, claim: &Entry) -> Option<Self> {
        let mut versions = lock.claims_of(&claim.holder);
        versions.retain(|version| version.holder == claim.holder);
        // The transaction may have ended between the two reads.
        versions.push(claim.clone());
        Self::changing(lock, &versions)
    }

    /// The transaction that is changing these versions of one holder's claim.
    pub(crate) fn changing(lock: &impl Lock, versions: &[Entry]) -> Option<Self> {
        let holders_own = Self::with_longest_lease(versions)?;
        let xid = holders_own.xid;
        // Whoever ends another holder's claim writes a notice of that in the same transaction.
        let mut deleted = versions.iter().filter(|row| row.is_being_deleted());
        let notice = deleted.find_map(|claim| loss::notice_of(lock, claim));
        Some(notice.map_or(holders_own, |notice| Self::taking(lock, xid, &notice)))
    }

    /// The transaction that wrote this notice: a taker's, or an administrator's.
    fn taking(lock: &impl Lock, xid: Xid, notice: &Entry) -> Self {
        let newest_shared = lock.lane(Lane::Shared).take(NEWEST_SHARED);
        let new_hold = (lock.lane(Lane::Exclusive).chain(newest_shared)).find(|hold| {
            let by_taker = hold.uncommitted.filter(|write| write.xid == xid);
            hold.is_hold()
                && hold.holder != notice.holder
                && by_taker.is_some_and(|write| write.has_inserted())
        });
        // The taker may have renewed its new hold with a longer lease since.
        let taker =
            new_hold.and_then(|hold| Self::with_longest_lease(&lock.claims_of(&hold.holder)));
        taker.map_or(Self::anonymous(xid, notice.lease), |taker| Self {
            xid,
            allowance: taker.allowance.max(notice.lease),
            ..taker
        })
    }

    fn with_longest_lease(versions: &[Entry]) -> Option<Self> {
        let changed = versions.iter();
        let changed = changed.filter_map(|row| Some(Self::acting_for(row.uncommitted?.xid, row)));
        changed.max_by_key(|blocking| blocking.allowance)
    }
}
