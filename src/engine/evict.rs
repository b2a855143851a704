//! Terminating a connection that blocks a lock by freezing inside a transaction, or by keeping a
//! recalled hold alive.

use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Entry, Event, Flush, Holder, Micros, Obstacle};

use super::{Call, transaction};
use crate::board;
use crate::pg::{backend, time};
use crate::settings::EVICT_STALLED;
use crate::store::events::{Eviction, Loss};

/// How long to wait for a terminated backend to roll back, so that this call can go on at once.
const EXIT_PATIENCE: Micros = 500 * MILLISECOND;
/// The shortest time between two looks at a transaction that may stall.
const SHORTEST_RECHECK: Micros = 20 * MILLISECOND;

pub enum Evicted {
    One,
    /// No transaction was evicted, and none can exceed its allowance for this long.
    NoneFor(Micros),
}

/// Evicts one of the obstacle's transactions, if it has stalled for longer than it is allowed to,
/// or else the keeper of its recalled hold.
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
        await_exit(is_open);
        return Evicted::One;
    }
    match &obstacle.overstayed {
        Some(hold) if call.evicts && EVICT_STALLED.is_on() && close_keeper(name, caller, hold) => {
            Evicted::One
        }
        _ => Evicted::NoneFor(soonest),
    }
}

/// Answers whether this call has closed the connection that keeps the hold alive.
#[cold]
fn close_keeper(name: &str, caller: &Holder, hold: &Entry) -> bool {
    let board = board::get();
    let Some(keeper) = hold.keeper.filter(|keeper| *keeper != board.connection()) else {
        return false;
    };
    let Some(pid) = board.evict_keeper(keeper) else {
        return false;
    };
    transaction::note_write(Flush::AsConfigured);
    let reason = format!(
        "process {pid} kept a recalled hold alive, past a lease of {} ms",
        hold.lease / MILLISECOND
    );
    Loss {
        event: Event::Eviction,
        name,
        loser: &hold.holder.node,
        thread: &hold.holder.thread,
        token: Some(hold.token),
        by: caller,
        reason: Some(&reason),
    }
    .record();
    await_exit(|| board.is_connected(keeper));
    true
}

fn await_exit(is_there: impl Fn() -> bool) {
    let deadline = time::monotonic() + EXIT_PATIENCE;
    while is_there() && time::monotonic() < deadline {
        backend::sleep(MILLISECOND);
    }
}
