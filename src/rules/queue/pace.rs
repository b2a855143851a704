//! How soon a request that nobody wakes is worth another look.

use super::requests_ahead;
use crate::time::{MILLISECOND, Micros, SECOND};
use crate::{Entry, Lane, Lock};

/// No more requests than this are counted ahead of one.
const COUNTED: usize = 256;
const SHORTEST_TURN: Micros = MILLISECOND;
/// About the least that a request ahead needs to notice its turn, take the lock and release it.
/// Looks that come sooner only take processor time from that request.
const SHORTEST_HAND_OVER: Micros = 4 * MILLISECOND;
const LONGEST_TURN: Micros = 250 * MILLISECOND;

/// The time until the request may be first, going by its position. A turn is taken to last a tenth
/// as long as the present one has, so a lock that has long been held is seldom asked for.
pub fn of(lock: &impl Lock, request: &Entry) -> Micros {
    let ahead =
        (Lane::QUEUE.into_iter()).flat_map(|lane| requests_ahead(lock, lane, Some(request.place)));
    let ahead = ahead.take(COUNTED).count() as i64;
    let newest = (Lane::HOLDS.into_iter()).filter_map(|lane| lock.lane(lane).next());
    let changed = newest.map(|row| row.since).fold(request.since, Micros::max);
    let turn = ((lock.clock().now.wall - changed) / 10).clamp(SHORTEST_TURN, LONGEST_TURN);
    (turn + ahead * turn.max(SHORTEST_HAND_OVER)).min(SECOND)
}
