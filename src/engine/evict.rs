//! Terminating a connection that blocks a lock by freezing inside a transaction.

use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Flush, Holder, Micros, Obstacle};

use super::{Call, transaction};
use crate::board;
use crate::pg::{backend, time};
use crate::settings::EVICT_STALLED;
use crate::store::events::Eviction;

/// How long to wait for a terminated backend to roll back, so that this call can go on at once.
const EXIT_PATIENCE: Micros = 500 * MILLISECOND;
/// The shortest time between two looks at a transaction that may stall.
const SHORTEST_RECHECK: Micros = 20 * MILLISECOND;

pub enum Evicted {
    One,
    /// No transaction was evicted, and none can exceed its allowance for this long.
    NoneFor(Micros),
}

/// Evicts one of the obstacle's transactions, if it has stalled for longer than it is allowed to.
pub fn stalled(call: &Call, name: &str, caller: &Holder, obstacle: &Obstacle) -> Evicted {
    let board = board::get();
    let mut soonest = NEVER;
    let may_evict = |_: &&_| call.evicts && EVICT_STALLED.is_on();
    for blocking in obstacle.transactions.iter().take_while(may_evict) {
        // A transaction that is not on the board has changed the rows by hand, and chose no lease.
        let Some(write) =
            (board.pid_running(blocking.xid)).and_then(|pid| board.open_write_of(pid))
        else {
            continue;
        };
        let pid = write.pid;
        let allowance = if blocking.allowance == NEVER || write.acts_for_others {
            write.lease
        } else {
            blocking.allowance
        };
        let is_open = || board.is_open(blocking.xid);
        // An administrator's transaction acts for no node that the rows name.
        let node = blocking.node.clone().unwrap_or(write.node);
        let stall = match board.evict(pid, allowance, is_open) {
            board::Eviction::Done(stall) => stall,
            board::Eviction::NotDue(stall) => {
                soonest = soonest.min((allowance - stall).max(SHORTEST_RECHECK));
                continue;
            }
        };

        transaction::note_write(Flush::AsConfigured);
        let name = name.into();
        Eviction {
            pid,
            name,
            node,
            thread: blocking.thread.clone(),
            token: blocking.token,
            stall,
            allowance,
        }
        .record(caller, true);
        let deadline = time::monotonic() + EXIT_PATIENCE;
        while is_open() && time::monotonic() < deadline {
            backend::sleep(MILLISECOND);
        }
        return Evicted::One;
    }
    Evicted::NoneFor(soonest)
}
