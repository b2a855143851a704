//! Making a commit as durable as its beehive calls need, and telling the client if it is not.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::Micros;
use beehive_rules::durability::{self, Commit, Flush};

use crate::board;
use crate::error::Error;
use crate::pg::replication::{self, Confirmation};
use crate::pg::transaction::{self, SkippedFlush};

/// What a transaction has written, as far as its durability depends on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Writes {
    /// The strongest flush that any of the transaction's plans needs.
    pub flush: Flush,
    /// The steady time of its first renewal that a crash may lose.
    pub renewed: Option<Micros>,
    /// The transaction has also written something other than beehive's rows.
    pub has_others: bool,
}

/// A commit that is under way, of a transaction that has changed or guarded a lock.
pub(super) struct Committing {
    _skipped_flush: Option<SkippedFlush>,
    /// The steady time just before the commit, if that waits for the disk.
    flushed_from: Option<Micros>,
    /// What the commit waits for from a synchronous standby.
    awaited: Option<Confirmation>,
}

impl Committing {
    /// `written_in_place` is the end of the WAL of a transaction that has no XID. The server's own
    /// commit of such a transaction waits neither for the disk nor for a standby.
    pub fn begin(writes: Option<Writes>, written_in_place: Option<u64>) -> Self {
        let clock = board::get().clock();
        let flush = writes.map_or(Flush::AsConfigured, |writes| {
            let commit = Commit {
                flush: writes.flush,
                renewed: writes.renewed,
                flushed: board::get().marks().flushed.load(SeqCst),
                has_other_writes: writes.has_others,
                has_synchronous_standby: replication::has_synchronous_standby(),
            };
            durability::at_commit(&clock, &commit)
        });
        let is_required = flush == Flush::Required;
        if is_required {
            transaction::force_flush();
        }
        let in_place = written_in_place.filter(|_| is_required);
        if let Some(end) = in_place {
            transaction::flush_wal(end);
            replication::wait_for_standby(end);
        }
        let skipped_flush = (flush == Flush::Optional).then(SkippedFlush::begin);
        let waits = in_place.is_some() || transaction::has_written();
        Self {
            _skipped_flush: skipped_flush,
            flushed_from: (is_required && waits).then_some(clock.now.steady),
            awaited: replication::confirmation_awaited().filter(|_| waits),
        }
    }

    /// Records what is now on disk, and checks the standby's confirmation. It runs once the
    /// transaction has committed.
    ///
    /// A cancel, such as a driver's query timeout, ends the wait for the synchronous standby, and
    /// the server then reports success. A primary that has been replaced would so go on granting
    /// and renewing. The client is therefore cut off before it gets that reply.
    pub fn finish(self) {
        let (marks, end) = (board::get().marks(), replication::end_of_last_commit());
        if let Some(moment) = self.flushed_from {
            marks.flushed.fetch_max(moment, SeqCst);
        }
        if (self.awaited).is_some_and(|needed| replication::is_unconfirmed(end, needed)) {
            marks.unconfirmed_wal.fetch_max(end, SeqCst);
            replication::hang_up(&Error::Unconfirmed.report(None));
        }
    }
}

/// Whether the table may show a grant or a renewal that the synchronous standby lacks.
pub fn is_any_commit_unconfirmed() -> bool {
    let end = board::get().marks().unconfirmed_wal.load(SeqCst);
    replication::is_unconfirmed(end, Confirmation::Written)
}
