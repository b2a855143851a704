//! What a blocked call has to wait for.

use std::rc::Rc;

use crate::time::{Micros, NEVER};
use crate::{Applicant, Entry, Mode, Ticket, Token, Uncommitted, Xid};

/// What blocks a call for now.
#[derive(Debug)]
pub struct Obstacle {
    pub wait_for: WaitFor,
    /// When the obstacle may go by expiring, on the steady clock.
    pub until: Micros,
    /// The open transactions that are part of the obstacle, each once.
    pub transactions: Vec<BlockingTransaction>,
    /// Calls further back in the queue may be granted while this one waits. So it must not be the
    /// only one that is woken when it is first, and must be woken when it is not.
    pub lets_others_pass: bool,
    /// A recalled `keep_alive` hold whose lease is over. It ends only when its keeper is closed,
    /// since nothing else tells its holder.
    pub overstayed: Option<Box<Entry>>,
}

/// How a blocked call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    /// For a grant, in the lock's wait queue: with this ticket, or else at the back.
    Grant { mode: Mode, ticket: Option<Ticket> },
    /// For the end of another transaction that is changing, or is guarded by, the very stake that
    /// the call is to change. The call does not join the queue, and even a try waits for this.
    Transaction,
    /// For any change to the lock, outside the queue.
    AnyChange,
}

impl Obstacle {
    pub fn until(until: Micros, wait_for: WaitFor) -> Self {
        Self {
            wait_for,
            until,
            transactions: Vec::new(),
            lets_others_pass: false,
            overstayed: None,
        }
    }

    /// A guarded transaction is committing, and its hold must outlast that commit.
    pub(crate) fn guarded_commit(wait_for: WaitFor) -> Self {
        Self::until(NEVER, wait_for)
    }

    /// Only the end of this transaction removes the obstacle.
    pub(crate) fn behind(
        blocking: impl Into<Option<BlockingTransaction>>,
        wait_for: WaitFor,
    ) -> Self {
        Self {
            transactions: Vec::from_iter(blocking.into()),
            ..Self::until(NEVER, wait_for)
        }
    }

    /// The ticket with which the call has asked for a grant, if it has one.
    pub fn ticket(&self) -> Option<Ticket> {
        match self.wait_for {
            WaitFor::Grant { ticket, .. } => ticket,
            WaitFor::Transaction | WaitFor::AnyChange => None,
        }
    }

    /// Otherwise the call need not look before it is first in the queue.
    pub fn may_go_with_any_change(&self) -> bool {
        !matches!(self.wait_for, WaitFor::Grant { .. }) || !self.transactions.is_empty()
    }

    /// The first of the open transactions that are part of the obstacle.
    pub fn writer(&self) -> Option<Xid> {
        self.transactions.first().map(|blocking| blocking.xid)
    }

    /// A transaction that blocks the call through several stakes has the shortest allowance.
    pub(crate) fn add(&mut self, blocking: BlockingTransaction) {
        match (self.transactions.iter_mut()).find(|known| known.xid == blocking.xid) {
            Some(known) if blocking.allowance < known.allowance => *known = blocking,
            Some(_) => {}
            None => self.transactions.push(blocking),
        }
    }
}

/// An open transaction that blocks a call.
#[derive(Clone, Debug)]
pub struct BlockingTransaction {
    pub xid: Xid,
    /// For how long the transaction may wait for its client. This is always a lease that the
    /// transaction's own caller chose, never that of a holder whose stake it is ending, or of the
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
    /// A transaction that acts for the holder of this stake.
    pub(crate) fn acting_for(xid: Xid, stake: &Entry) -> Self {
        Self {
            xid,
            allowance: stake.lease,
            node: Some(stake.holder.node.clone()),
            thread: stake.holder.thread.clone(),
            token: stake.is_hold().then_some(stake.token),
        }
    }

    /// A transaction of which the rows do not tell whom it acts for.
    pub(crate) fn anonymous(xid: Xid, allowance: Micros) -> Self {
        Self {
            xid,
            allowance,
            node: None,
            thread: Rc::default(),
            token: None,
        }
    }

    /// The transaction that is changing a row which belongs to no holder, and which has its
    /// writer's allowance `stored` in it. A tuple that is being deleted has that of an earlier
    /// writer.
    pub(crate) fn writing(write: Option<Uncommitted>, stored: Micros) -> Option<Self> {
        let write = write?;
        let allowance = if write.has_inserted() { stored } else { NEVER };
        Some(Self::anonymous(write.xid, allowance))
    }
}

impl Applicant<'_> {
    pub(crate) fn wait_for_grant(&self) -> WaitFor {
        WaitFor::Grant {
            mode: self.mode,
            ticket: self.ticket,
        }
    }
}
