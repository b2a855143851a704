//! A transaction's waits for the asynchronous standbys. See [`beehive_rules::failover`].

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use beehive_rules::Micros;
use beehive_rules::failover::{Delivery, Exposure, PATIENCE};
use beehive_rules::time::MILLISECOND;

use crate::board;
use crate::error::{Error, Result};
use crate::pg::standbys::{self, Receiver};
use crate::pg::{backend, catalog, replication, server_setting, time};
use crate::settings::FAILOVER_QUIET;
use crate::store::failover;

/// A standby's reply wakes nobody, so a wait for one looks again after a tenth of the time that it
/// has lasted, and at least this often.
const LONGEST_NAP: Micros = 50 * MILLISECOND;

fn nap_since(began: Micros) -> Micros {
    ((time::monotonic() - began) / 10).clamp(MILLISECOND, LONGEST_NAP)
}

/// Waits, at the end of a call, until the ceiling covers what the transaction grants.
pub(super) fn raise_ceiling(exposure: &Exposure) -> Result<()> {
    let mut began = None;
    while !is_covered(exposure) {
        let began = *began.get_or_insert_with(time::monotonic);
        if time::monotonic() >= server_setting::lock_timeout_from(began) {
            return Err(Error::StandbyTimeout);
        }
        backend::sleep(nap_since(began));
    }
    Ok(())
}

/// The same before the commit, since the ceiling may have sunk or a standby connected meanwhile.
/// Nothing cuts this wait short: another extension may have committed its part already.
pub(super) fn confirm_ceiling(exposure: &Exposure) {
    while !is_covered(exposure) {
        thread::sleep(Duration::from_micros(LONGEST_NAP.unsigned_abs()));
    }
}

fn is_covered(exposure: &Exposure) -> bool {
    let board = board::get();
    // A pause that is set by hand is compared with every lease, for the report.
    let is_auto = || FAILOVER_QUIET.duration_unless_auto().is_none();
    let lease = if exposure.longest <= exposure.lease || is_auto() {
        exposure.lease
    } else {
        exposure.longest
    };
    let is_due =
        (board.failover()).needs_review(board.now().steady, lease, standbys::receiver_count());
    // The transaction itself may have dropped the extension.
    !is_due || !catalog::has_own_declarations() || failover::review(exposure)
}

/// Whether commits wait for this receiver. One that has outlasted their patience is left behind
/// until it has caught up with that commit.
pub fn is_waited_for(receiver: &Receiver) -> bool {
    let left_behind = board::get().marks().left_behind_wal.load(SeqCst);
    receiver.is_standby && receiver.is_streaming && receiver.flushed >= left_behind
}

/// Waits, after a commit whose WAL ends at `end`, for the streaming standbys. Answers false if that
/// was cancelled.
pub(super) fn deliver(delivery: Delivery, end: u64) -> bool {
    let marks = board::get().marks();
    let awaited = match delivery {
        Delivery::Nothing => return true,
        Delivery::Earlier => marks.awaited_wal.load(SeqCst),
        Delivery::ThisCommit => {
            marks.awaited_wal.fetch_max(end, SeqCst);
            end
        }
    };
    let is_behind = |receiver: &Receiver| is_waited_for(receiver) && receiver.flushed < awaited;
    let began = time::monotonic();
    while standbys::receivers().iter().any(is_behind) {
        if time::monotonic() - began >= PATIENCE {
            marks.left_behind_wal.fetch_max(awaited, SeqCst);
        } else if !replication::nap_after_commit(nap_since(began)) {
            return false;
        }
    }
    true
}
