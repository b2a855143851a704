//! Writing a plain renewal without a new tuple.
//!
//! An update takes a transaction id and leaves a dead row. At the rate at which locks are renewed,
//! that would force the whole cluster to be frozen daily, and would slow every call down while an
//! old snapshot keeps the dead rows. So when only a row's stamp changes, the write is *deferred*:
//!
//! 1. The call publishes the new stamp on the board. From then on every reader sees the row as it
//!    would see an uncommitted update: see `lock/pending.rs`. The rules cannot tell the difference.
//! 2. A rollback only has to withdraw it.
//! 3. Once the transaction has committed, so that nothing can fail it any more, the stamp is
//!    overwritten in place, with WAL. A transaction that has an id anyway makes the ordinary update
//!    after all, just before its commit, so that a crash keeps all its writes or none. So does any
//!    transaction while a publication has the table.
//!
//! Nothing is deferred while the table has a trigger. The commit is too late to run one: the server
//! has fired the deferred triggers by then, and other extensions may have committed their parts.

use std::cell::RefCell;
use std::rc::Rc;

use beehive_rules::liveness::durability;
use beehive_rules::{Annotations, Change, Entry, Lock, Stamp};

use super::{Annotation, Named, Store, StoredLock, entries};
use crate::board::{self, PendingRenewal};
use crate::error::Error;
use crate::pg::table::Access;
use crate::pg::transaction::{self, SubId};
use crate::pg::{catalog, replication};

/// A transaction defers one row's renewal at most.
struct Deferred {
    row: Named,
    stamp: Stamp,
    table_file: u32,
    made_in: SubId,
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    static DEFERRED: RefCell<Option<Deferred>> = const { RefCell::new(None) };
}

impl StoredLock<'_> {
    /// Renews this settled row with no new tuple. Answers false if the caller has to write one.
    pub fn restamp(&self, row: &Entry, stamp: Stamp) -> bool {
        let table = &self.store.table;
        // Each lock's periods begin at another moment, so that its tuples are not written at once
        // with all the others'.
        let phase = (self.key >> 1).cast_signed();
        if table.has_triggers()
            || durability::needs_new_tuple(self.clock(), row, phase, replication::may_be_decoded())
        {
            return false;
        }
        let made_in = transaction::subtransaction();
        match DEFERRED.with_borrow(|it| it.as_ref().map(|it| (it.row.1.id, it.made_in))) {
            // A later stamp may replace the deferred one only if a rollback would undo both.
            Some((id, sub)) if id == row.id && sub != made_in => return false,
            Some((id, _)) if id != row.id => {
                // A tuple that this very subtransaction wrote goes with its rollback anyway.
                let is_own = transaction::is_current(row.id.creator) && !table.is_published();
                if is_own {
                    table.overwrite(row.id, &entries::restamped(stamp.steady, stamp.wall));
                }
                return is_own;
            }
            _ => {}
        }
        let pending = PendingRenewal {
            row: row.id,
            old: [row.stamp.steady, row.stamp.wall],
            new: [stamp.steady, stamp.wall],
        };
        let is_on_board = board::get().publish_renewal(self.key, pending);
        if !is_on_board {
            return false;
        }
        // No rewrite of the table may move the row before the commit.
        table.reserve_for_write();
        DEFERRED.set(Some(Deferred {
            row: (Rc::from(self.name), row.clone()),
            stamp,
            table_file: table.file_number(),
            made_in,
        }));
        true
    }
}

/// Writes the deferred renewal just before the commit, or has it written in place just after.
pub fn write_deferred() {
    // The transaction itself may have dropped the extension or rewritten the table since.
    let Some(deferred) = DEFERRED.take().filter(|_| catalog::has_own_declarations()) else {
        return;
    };
    let store = Store::open(Access::Write);
    if store.table.file_number() != deferred.table_file {
        return;
    }
    let id = deferred.row.1.id;
    let stamp = deferred.stamp;
    if !transaction::has_transaction_id() && !store.table.is_published() {
        // No mutex is needed: others take the row for one that is being changed, and leave it alone.
        let values = entries::restamped(stamp.steady, stamp.wall);
        return store.table.overwrite_after_commit(id, &values);
    }
    let lock = store.lock_row(&deferred.row, true);
    // A later write of this transaction that has replaced the row has carried the stamp along.
    let (Some(lock), Some(old)) = (lock, store.fetch(id)) else {
        return;
    };
    // The lock on the table has kept every other transaction from adding one.
    if store.table.has_triggers() {
        Error::TriggerAfterRenewal.raise();
    }
    let update = Change::Update {
        new: Entry {
            stamp,
            ..old.clone()
        },
        old,
        annotations: Annotations::Keep,
    };
    transaction::with_snapshot(|| lock.write(&update, &Annotation::default()));
}

/// The subtransaction has been rolled back, with all that began after it.
pub fn after_rollback_of(sub: SubId) {
    if DEFERRED.with_borrow(|deferred| deferred.as_ref().is_some_and(|it| it.made_in >= sub)) {
        after_transaction();
    }
}

pub fn after_transaction() {
    DEFERRED.take();
    if let Some(board) = board::attached() {
        board.withdraw_renewal();
    }
}
