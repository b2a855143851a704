//! Numbers that only rise: tokens, tickets and the ids of rows.
//!
//! Each is the greater of the last plus one and the wall clock in microseconds, which carries it
//! past a restore. A sequence holds a ceiling a little above them, which carries it past a crash
//! with the clock set back. Only moving the ceiling writes WAL.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::time::{MILLISECOND, UNIX_TO_2000};
use beehive_rules::{Micros, Stamp, Token};

use crate::board;
use crate::pg::catalog;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::sequence::Sequence;

static CEILING: Sequence = Sequence::new(c"token_ceiling");

/// How far the ceiling is put above the clock, or above the token if the clock is behind.
const HEADROOM_IN_TIME: Micros = 100 * MILLISECOND;
const HEADROOM_IN_TOKENS: i64 = 64;

/// The ceiling as this backend last saw it. Only a restore or a new extension can have lowered it.
#[derive(Clone, Copy, Default)]
struct Known {
    ceiling: Token,
    steady: Micros,
    generation: u64,
}

thread_local!(static KNOWN: Cell<Known> = Cell::default());

/// A number above `seen` that no later one will be below.
pub fn fresh(now: Stamp, seen: Token) -> Token {
    let known = known(now);
    let token = next(now, seen);
    if token > known.ceiling {
        let _alone = Mutex::lock(Subject::TokenCeiling);
        let mut ceiling = CEILING.get();
        if token > ceiling {
            ceiling = (now.wall + UNIX_TO_2000 + HEADROOM_IN_TIME).max(token + HEADROOM_IN_TOKENS);
            CEILING.set(ceiling);
            board::get().marks().ceiling.store(ceiling, SeqCst);
        }
        KNOWN.set(Known { ceiling, ..known });
    }
    token
}

/// A number above all that are stored, for which nothing is written.
pub fn ticket(now: Stamp) -> i64 {
    known(now);
    next(now, 0)
}

/// The key of a new row in another table.
pub fn row_id() -> i64 {
    fresh(board::get().clock().now, 0)
}

fn known(now: Stamp) -> Known {
    let (known, generation) = (KNOWN.get(), catalog::generation());
    if known.generation == generation && now.steady - known.steady < HEADROOM_IN_TIME {
        return known;
    }
    let _alone = Mutex::lock(Subject::TokenCeiling);
    let (ceiling, marks) = (CEILING.get(), board::get().marks());
    // One that this run did not put there has tokens under it that it never saw.
    if marks.ceiling.swap(ceiling, SeqCst) != ceiling {
        marks.token.fetch_max(ceiling, SeqCst);
    }
    KNOWN.set(Known {
        ceiling,
        steady: now.steady,
        generation,
    });
    KNOWN.get()
}

fn next(now: Stamp, seen: Token) -> Token {
    let last = &board::get().marks().token;
    last.fetch_max(seen.max(now.wall + UNIX_TO_2000 - 1), SeqCst);
    last.fetch_add(1, SeqCst) + 1
}
