//! The library's part of `ALTER EXTENSION beehive UPDATE` from 0.1.0.
//!
//! The script has locked the tables, so no call of the old library is deciding, and none will
//! again: it refuses tables that have changed. The old library's keepers and guarded commits are
//! still in its own shared memory.

use beehive_rules::time::MILLISECOND;
use beehive_rules::{ConnectionId, Micros, Stamp};

use super::transaction;
use crate::board;
use crate::pg::process::{self, Process};
use crate::pg::release_0_1::{self, Connection};
use crate::pg::{backend, time};

/// How the rows that 0.1.0 wrote in this run of the server have to be translated.
pub struct Inheritance {
    /// The run that 0.1.0's stamps name.
    pub old_run: i64,
    /// How far the wall clock is ahead of that run's steady clock now.
    pub skew: Micros,
    pub now: Stamp,
    /// The old and the new id of each connection to this database that may be a keeper.
    pub keepers: Vec<(ConnectionId, ConnectionId)>,
}

/// Waits for the guarded commits that are under way. None if 0.1.0 has not been used in this run.
pub fn inherit() -> Option<Inheritance> {
    transaction::end_outage_at_commit();
    let (board, me) = (board::get(), Process::current().pid());
    let is_here = |it: &&Connection| it.process.is_in_this_database() && it.process.is_alive();
    // A connection that waits for this backend has yet to check its guards, and will fail.
    let may_commit = |it: &Connection| {
        it.is_committing_guard && !process::blocking(it.process.pid()).contains(&me)
    };
    let mut old = release_0_1::board()?;
    while old.connections.iter().filter(is_here).any(may_commit) {
        backend::sleep(10 * MILLISECOND);
        old = release_0_1::board()?;
    }
    let connections = old.connections.iter().filter(is_here);
    Some(Inheritance {
        old_run: old.run,
        skew: time::wall() - time::monotonic() - old.steady_offset,
        now: board.clock().now,
        keepers: Vec::from_iter(connections.map(|it| (it.id, board.inherit(it.process)))),
    })
}
