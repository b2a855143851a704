//! Writing a plain renewal without a new row version.
//!
//! An update takes a transaction id and leaves a dead row. At the rate at which locks are renewed,
//! that would force the whole cluster to be frozen daily, and would slow every call down while an
//! old snapshot keeps the dead rows. So when only a row's stamp changes, the write is *deferred*:
//!
//! 1. The call publishes the new stamp on the board. From then on every reader sees the row as it
//!    would see an uncommitted update: see [`versions`]. The rules cannot tell the difference.
//! 2. A rollback only has to withdraw it.
//! 3. Just before the commit the stamp is overwritten in place, with WAL. A transaction that has an
//!    id by then may still fail, so it makes the ordinary update after all.

use std::cell::RefCell;
use std::rc::Rc;

use beehive_rules::{Annotations, Change, Clock, Entry, Stamp, Uncommitted, Xid};

use super::{Annotation, Named, Store, StoredLock, entries};
use crate::board::{self, PendingRenewal};
use crate::pg::catalog;
use crate::pg::table::Access;
use crate::pg::transaction::{self, SubId};

/// Triggers and logical decoding do not see a write in place, so a copy of the table that is made
/// through them has older stamps. It is in a new file or on another server, and so gives holds the
/// grace of an outage. A row that is being renewed gets a new version this many times in each
/// length of that grace, which keeps its copy well within it.
const VERSIONS_PER_GRACE: i64 = 4;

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

fn is_version_due(clock: &Clock, old: Stamp, new: Stamp) -> bool {
    let period = (clock.grace / VERSIONS_PER_GRACE).max(1);
    old.run != new.run
        || new.stepped_since(old.skew())
        || old.steady.div_euclid(period) != new.steady.div_euclid(period)
}

impl StoredLock<'_> {
    /// Defers the renewal of this settled row. Answers false if the caller has to write it now.
    pub fn defer_renewal(&self, row: &Entry, stamp: Stamp) -> bool {
        let (table, made_in) = (&self.store.table, transaction::subtransaction());
        // A later stamp may replace the deferred one only if a rollback would undo both.
        let is_free = DEFERRED.with_borrow(|deferred| {
            (deferred.as_ref()).is_none_or(|it| (it.row.1.id, it.made_in) == (row.id, made_in))
        });
        let pending = PendingRenewal {
            row: row.id,
            steady: stamp.steady,
            wall: stamp.wall,
        };
        if !is_free
            || is_version_due(beehive_rules::Lock::clock(self), row.stamp, stamp)
            || !board::get().publish_renewal(self.key, pending)
        {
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

/// The versions that a row stands for, given the renewals that are pending under its key.
/// `sees_own` has this backend's own renewal look like its own update, and not like another's.
pub(super) fn versions(
    row: Entry,
    pending: &[(Xid, bool, PendingRenewal)],
    sees_own: bool,
) -> impl Iterator<Item = Entry> + use<> {
    let is_its = |(.., renewal): &&(Xid, bool, PendingRenewal)| renewal.row == row.id;
    let Some(&(xid, is_own, renewal)) = pending.iter().find(is_its).filter(|_| row.is_settled())
    else {
        return Some(row).into_iter().chain(None);
    };
    let (steady, wall) = (renewal.steady, renewal.wall);
    let stamp = Stamp {
        steady,
        wall,
        ..row.stamp
    };
    if is_own && sees_own {
        return Some(Entry { stamp, ..row }).into_iter().chain(None);
    }
    let new = Entry {
        stamp,
        uncommitted: Uncommitted::of(Some(xid), None),
        ..row.clone()
    };
    let uncommitted = Uncommitted::of(None, Some(xid));
    Some(Entry { uncommitted, ..row })
        .into_iter()
        .chain(Some(new))
}

/// Writes the deferred renewal, just before the commit. If it was written in place, answers with
/// the end of its WAL, which the commit itself will neither flush nor wait for.
pub fn write_deferred() -> Option<u64> {
    let deferred = DEFERRED.take()?;
    // The transaction itself may have dropped the extension or rewritten the table since.
    let store = catalog::has_own_declarations().then(|| Store::open(Access::Write))?;
    if store.table.file_number() != deferred.table_file {
        return None;
    }
    let (id, stamp) = (deferred.row.1.id, deferred.stamp);
    if !transaction::has_written() && !store.table.has_triggers() {
        // No mutex is needed: others take the row for one that is being changed, and leave it alone.
        return Some((store.table).overwrite(id, &entries::restamped(stamp.steady, stamp.wall)));
    }
    let lock = store.lock_row(&deferred.row, true)?;
    // A later write of this transaction that has replaced the row has carried the stamp along.
    let old = store.fetch(id)?;
    let update = Change::Update {
        new: Entry {
            stamp,
            ..old.clone()
        },
        old,
        annotations: Annotations::Keep,
    };
    transaction::with_snapshot(|| lock.write(&update, &Annotation::default()));
    None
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
