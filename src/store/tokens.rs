//! Numbers that only rise: tokens, tickets and the ids of rows.
//!
//! Each is the greater of the last one plus one and the wall clock in microseconds. The clock keeps
//! the numbers rising after the restore of an old dump. A sequence holds a *ceiling* a little above
//! them, which keeps them rising after a crash with the clock set back. Only moving the ceiling
//! writes WAL.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::time::{MILLISECOND, UNIX_TO_2000};
use beehive_rules::{Micros, Stamp, Token};

use crate::board;
use crate::pg::catalog;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::sequence::Sequence;
use crate::pg::table::Access;

static CEILING: Sequence = Sequence::new(c"token_ceiling", super::table_wait::later(Access::Write));

/// How far the ceiling is put above the clock, or above the token if the clock is behind.
const HEADROOM_IN_TIME: Micros = 100 * MILLISECOND;
const HEADROOM_IN_TOKENS: i64 = 64;

/// The ceiling as this backend last saw it, and when. Only a restore or a new `CREATE EXTENSION`
/// can have lowered it since, so it is read again after a change to the catalog or a short time.
#[derive(Clone, Copy, Default)]
struct SeenCeiling {
    ceiling: Token,
    steady: Micros,
    generation: u64,
}

thread_local!(static SEEN_CEILING: Cell<SeenCeiling> = Cell::default());

/// A number above `seen` and all earlier ones, which stays so after a crash.
pub fn fresh(now: Stamp, seen: Token) -> Token {
    let known = seen_ceiling(now);
    let token = next(now, seen);
    if token > known.ceiling {
        let _alone = Mutex::lock(Subject::TokenCeiling);
        let mut ceiling = CEILING.get();
        if token > ceiling {
            ceiling = (now.wall + UNIX_TO_2000 + HEADROOM_IN_TIME).max(token + HEADROOM_IN_TOKENS);
            CEILING.set(ceiling);
            board::get().marks().ceiling.store(ceiling, SeqCst);
        }
        SEEN_CEILING.set(SeenCeiling { ceiling, ..known });
    }
    token
}

/// A ticket for a blocked call, above all stored tokens and tickets. A crash ends that call too, so
/// the ceiling need not move.
pub fn ticket(now: Stamp) -> i64 {
    seen_ceiling(now);
    next(now, 0)
}

/// The key of a new row in another table.
pub fn row_id() -> i64 {
    fresh(board::get().clock().now, 0)
}

fn seen_ceiling(now: Stamp) -> SeenCeiling {
    let known = SEEN_CEILING.get();
    let generation = catalog::generation();
    if known.generation == generation && now.steady - known.steady < HEADROOM_IN_TIME {
        return known;
    }
    let _alone = Mutex::lock(Subject::TokenCeiling);
    let ceiling = CEILING.get();
    let marks = board::get().marks();
    // A ceiling that this era did not set may have tokens under it that this era has never seen.
    let set_in_this_era = marks.ceiling.swap(ceiling, SeqCst);
    if set_in_this_era != ceiling {
        marks.token.fetch_max(ceiling, SeqCst);
    }
    SEEN_CEILING.set(SeenCeiling {
        ceiling,
        steady: now.steady,
        generation,
    });
    SEEN_CEILING.get()
}

fn next(now: Stamp, seen: Token) -> Token {
    let last = &board::get().marks().token;
    last.fetch_max(seen.max(now.wall + UNIX_TO_2000 - 1), SeqCst);
    last.fetch_add(1, SeqCst) + 1
}
