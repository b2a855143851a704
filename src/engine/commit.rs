//! Making a commit as durable as its beehive calls need, and telling the client if it is not.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::failover::{Delivery, Exposure};
use beehive_rules::liveness::durability::{self, Commit};
use beehive_rules::{Flush, Micros};

use super::standbys;
use crate::board;
use crate::error::Error;
use crate::pg::replication::{self, Confirmation};
use crate::pg::transaction;
use crate::settings::FAILOVER_QUIET;

/// What a transaction has written, as far as its durability depends on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Writes {
    /// The strongest flush that any of the transaction's plans needs.
    pub flush: Flush,
    /// The steady time of its first renewal that a crash may lose.
    pub renewed: Option<Micros>,
    pub exposure: Exposure,
}

/// A commit that is under way, of a transaction that has changed or guarded a lock.
pub(super) struct Committing {
    /// The steady time just before the commit, if that waits for the disk.
    flushed_from: Option<Micros>,
    /// The commit has to reach a synchronous standby.
    needs_standby: bool,
    delivery: Delivery,
}

impl Committing {
    pub fn begin(writes: Writes, is_guarded: bool) -> Self {
        let clock = board::get().clock();
        let commit = Commit {
            flush: writes.flush,
            renewed: writes.renewed,
            flushed: board::get().marks().flushed.load(SeqCst),
            is_guarded,
            has_synchronous_standby: replication::has_synchronous_standby(),
        };
        let delivery = match writes.exposure.delivery {
            Delivery::Nothing => Delivery::Nothing,
            _ if FAILOVER_QUIET.duration_unless_auto().is_some() => Delivery::Nothing,
            delivery => delivery,
        };
        let is_required = durability::at_commit(&clock, &commit) == Flush::Required;
        if is_required {
            transaction::force_flush();
        }
        if is_required && is_guarded {
            // The transaction may have written only to an unlogged or a foreign table.
            transaction::write_some_wal();
        }
        Self {
            delivery,
            flushed_from: is_required.then_some(clock.now.steady),
            needs_standby: is_required
                || (transaction::has_transaction_id() && writes.flush == Flush::AsConfigured),
        }
    }

    /// Waits for what the server has not waited for, and checks the standby's confirmation. It runs
    /// once the transaction has committed. `written_in_place` is the end of a renewal's WAL.
    ///
    /// A cancel, such as a driver's query timeout, ends the wait for the synchronous standby, and
    /// the server then reports success. A primary that has been replaced would so go on granting
    /// and renewing. The client is therefore cut off before it gets that reply.
    pub fn finish(self, written_in_place: Option<u64>) {
        let marks = board::get().marks();
        let end = written_in_place.unwrap_or_else(replication::end_of_last_commit);
        if written_in_place.is_some() {
            transaction::leave_to_wal_writer(end);
        }
        if let Some(moment) = self.flushed_from {
            // The server waits only for a commit record, which a transaction with no id lacks.
            if written_in_place.is_some() || !transaction::has_transaction_id() {
                transaction::flush_wal(end);
                replication::wait_for_standby(end);
            }
            marks.flushed.fetch_max(moment, SeqCst);
        }
        let awaited = replication::confirmation_awaited().filter(|_| self.needs_standby);
        if awaited.is_some_and(|needed| replication::is_unconfirmed(end, needed)) {
            marks.unconfirmed_wal.fetch_max(end, SeqCst);
            replication::hang_up(&Error::Unconfirmed.report(None));
        } else if !standbys::deliver(self.delivery, end) {
            replication::hang_up(&Error::Unconfirmed.report(None));
        }
    }
}

/// Whether the table may show a grant or a renewal that the synchronous standby lacks.
pub fn is_any_commit_unconfirmed() -> bool {
    let end = board::get().marks().unconfirmed_wal.load(SeqCst);
    replication::is_unconfirmed(end, Confirmation::Written)
}
