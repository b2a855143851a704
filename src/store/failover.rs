//! The ceiling and the record of the latest promotion. They are in sequences, which are replicated
//! like tables, but which no rollback, dump or `TRUNCATE` touches.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::failover::Exposure;
use beehive_rules::failover::ceiling::{Ceiling, Standbys, Step, Stored};

use super::table_wait;
use crate::board::{self, Promotion};
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::sequence::Sequence;
use crate::pg::table_lock::LockWait;
use crate::pg::{standbys, transaction};
use crate::settings::{self, FAILOVER_QUIET};

const WAIT: LockWait = table_wait::READING;
static CEILING: Sequence = Sequence::new(c"lease_ceiling", WAIT);
/// The moment of the promotion, with the low bits of its timeline below it.
static PROMOTED_AT: Sequence = Sequence::new(c"promoted_at", WAIT);
static PAUSE: Sequence = Sequence::new(c"promotion_pause", WAIT);
const TIMELINES: i64 = 1 << 10;

pub fn stored_ceiling() -> Stored {
    Stored::from_number(CEILING.get())
}

/// Puts what is stored on the board, as the lock table opens. The caller has the mutex of failover.
pub(super) fn load() {
    let board = board::get();
    let stored = stored_ceiling();
    let detected = board.promoted();
    let recorded = recorded_promotion().filter(|recorded| Some(recorded.at) >= detected);
    let new = |at| Promotion {
        at,
        pause: stored.pause(&settings::failover_policy(), standbys::contact_at(at)),
    };
    let promotion = recorded.or_else(|| detected.map(new));
    let shared = board.failover();
    shared.set_promotion(promotion);
    (shared.is_recorded).store(recorded.is_some() || promotion.is_none(), SeqCst);

    let now = board.now().steady;
    let pause_left = promotion.map_or(0, |it| it.at + it.pause - now);
    shared.set_ceiling(
        Ceiling::open(stored, standbys::timeline(), pause_left, now),
        None,
    );
}

fn recorded_promotion() -> Option<Promotion> {
    let number = PROMOTED_AT.get();
    (number % TIMELINES == i64::from(standbys::timeline()) % TIMELINES).then(|| Promotion {
        at: number / TIMELINES,
        pause: PAUSE.get(),
    })
}

fn record(promotion: Promotion) {
    // In this order, no moment is on record with another promotion's pause.
    PAUSE.set(promotion.pause);
    PROMOTED_AT.set(promotion.at * TIMELINES + i64::from(standbys::timeline()) % TIMELINES);
    board::get().failover().is_recorded.store(true, SeqCst);
}

/// Records that there is to be no pause for the latest promotion.
pub fn record_end_of_pause() {
    let clock = board::get().clock();
    let _alone = Mutex::lock(Subject::Failover);
    let shared = board::get().failover();
    if let Some(promotion) = shared.promotion() {
        let lasted = clock.quiet.min(clock.now.steady - promotion.at);
        shared.ended_after.fetch_max(lasted, SeqCst);
        record(Promotion {
            pause: 0,
            ..promotion
        });
        let mut ceiling = shared.ceiling();
        ceiling.end_pause();
        shared.set_ceiling(ceiling, None);
    }
}

pub fn ceiling() -> Ceiling {
    let _alone = Mutex::lock(Subject::Failover);
    board::get().failover().ceiling()
}

/// Reviews the ceiling for a commit, and answers whether that may go ahead.
pub fn review(exposure: &Exposure) -> bool {
    let _alone = Mutex::lock(Subject::Failover);
    let board = board::get();
    let shared = board.failover();
    // The pause was worked out from the ceiling, which is about to change.
    if let Some(promotion) = (shared.promotion()).filter(|_| !shared.is_recorded.load(SeqCst)) {
        record(promotion);
    }

    let now = board.now().steady;
    let receivers = standbys::receiver_count();
    let mut seen = Standbys::default();
    for standby in standbys::receivers().iter().filter(|it| it.is_standby) {
        seen.connected += 1;
        seen.confirmed += u32::from(standby.flushed >= shared.raised_wal.load(SeqCst));
        board.marks().standby_seen.store(now, SeqCst);
    }
    let policy = settings::failover_policy();
    let mut ceiling = shared.ceiling();
    let step = match FAILOVER_QUIET.duration_unless_auto() {
        None => ceiling.review(&policy, now, exposure.lease, seen),
        Some(_) => ceiling.review_unused(&policy, now, exposure.longest),
    };
    if step != Step::Nothing {
        CEILING.set(ceiling.stored.to_number());
    }
    if step == Step::Raise {
        transaction::flush_wal(transaction::wal_position());
        shared.raised_wal.store(transaction::wal_position(), SeqCst);
    }
    shared.set_ceiling(ceiling, Some((now, receivers)));
    exposure.lease <= ceiling.covered()
}
