//! What a blocked call has to wait for.

use crate::time::{Micros, NEVER};
use crate::{BlockingTransaction, Entry, Lock, Mode, Ticket, Xid};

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
}

/// How a blocked call waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    /// For a grant, in the lock's wait queue: with this ticket, or else at the back.
    Grant { mode: Mode, ticket: Option<Ticket> },
    /// For the end of another transaction that is changing, or is guarded by, the very claim that
    /// the call is to change. The call does not join the queue, and even a try waits for this.
    Transaction,
    /// For any change to the lock, outside the queue.
    AnyChange,
}

impl Obstacle {
    pub(crate) fn until(until: Micros, wait_for: WaitFor) -> Self {
        Self {
            wait_for,
            until,
            transactions: Vec::new(),
            lets_others_pass: false,
        }
    }

    /// A guarded transaction is committing, and its hold must outlast that commit.
    pub(crate) fn guarded_commit(wait_for: WaitFor) -> Self {
        Self::until(NEVER, wait_for)
    }

    /// Another transaction is changing these versions of one holder's claim.
    pub(crate) fn transaction(lock: &impl Lock, versions: &[Entry], wait_for: WaitFor) -> Self {
        Self::behind(BlockingTransaction::changing(lock, versions), wait_for)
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

    /// The first of the open transactions that are part of the obstacle.
    pub fn writer(&self) -> Option<Xid> {
        self.transactions.first().map(|blocking| blocking.xid)
    }

    /// A transaction that blocks the call through several claims has the shortest allowance.
    pub(crate) fn add(&mut self, blocking: BlockingTransaction) {
        match (self.transactions.iter_mut()).find(|known| known.xid == blocking.xid) {
            Some(known) if blocking.allowance < known.allowance => *known = blocking,
            Some(_) => {}
            None => self.transactions.push(blocking),
        }
    }
}
