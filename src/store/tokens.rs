//! Numbers that only rise: tokens, tickets and the ids of rows.
//!
//! Each is the greater of the last plus one and the wall clock in microseconds, which carries it
//! past a restore. A sequence holds a ceiling a little above them, which carries it past a crash
//! with the clock set back. Only moving the ceiling writes WAL.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::time::{MILLISECOND, UNIX_TO_2000};
use beehive_rules::{Micros, Token};

use crate::board;
use crate::pg::mutex::{Mutex, Subject};
use crate::pg::sequence::Sequence;

static CEILING: Sequence = Sequence::new(c"token_ceiling");

/// How far the ceiling is put above the clock, or above the token if the clock is behind.
const HEADROOM_IN_TIME: Micros = 100 * MILLISECOND;
const HEADROOM_IN_TOKENS: i64 = 64;

/// A number above `seen` that no later one will be below. `ceiling` remembers the stored ceiling
/// for as long as the table is open, and starts as zero.
pub fn fresh(wall: Micros, seen: Token, ceiling: &Cell<Token>) -> Token {
    if ceiling.get() == 0 {
        ceiling.set(catch_up());
    }
    let token = next(wall, seen);
    if token > ceiling.get() {
        let _alone = Mutex::lock(Subject::TokenCeiling);
        ceiling.set(CEILING.get());
        if token > ceiling.get() {
            let by_clock = wall + UNIX_TO_2000 + HEADROOM_IN_TIME;
            ceiling.set(by_clock.max(token + HEADROOM_IN_TOKENS));
            CEILING.set(ceiling.get());
            board::get().marks().ceiling.store(ceiling.get(), SeqCst);
        }
    }
    token
}

/// A number above all that are stored, for which nothing is written.
pub fn ticket(wall: Micros) -> i64 {
    catch_up();
    next(wall, 0)
}

/// Reads the ceiling. One that this run did not put there has tokens under it that it never saw.
fn catch_up() -> Token {
    let marks = board::get().marks();
    let stored = CEILING.get();
    if stored == marks.ceiling.load(SeqCst) {
        return stored;
    }
    let _alone = Mutex::lock(Subject::TokenCeiling);
    let stored = CEILING.get();
    if stored != marks.ceiling.load(SeqCst) {
        marks.token.fetch_max(stored, SeqCst);
        marks.ceiling.store(stored, SeqCst);
    }
    stored
}

fn next(wall: Micros, seen: Token) -> Token {
    let last = &board::get().marks().token;
    last.fetch_max(seen.max(wall + UNIX_TO_2000 - 1), SeqCst);
    last.fetch_add(1, SeqCst) + 1
}

/// The key of a new row in another table.
pub fn row_id() -> i64 {
    fresh(board::get().now().wall, 0, &Cell::new(0))
}
