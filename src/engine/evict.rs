//! Terminating a connection that blocks a lock by freezing inside a transaction.

use beehive_rules::durability::Flush;
use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Event, Holder, Micros, Obstacle};

use super::{Session, transaction};
use crate::board;
use crate::pg::{backend, process, time};
use crate::settings::EVICT_STALLED;

/// How long to wait for a terminated backend to roll back, so that this call can go on at once.
const EXIT_PATIENCE: Micros = 500 * MILLISECOND;
/// How often, at most, to look at a transaction that may stall.
const SHORTEST_PAUSE: Micros = 20 * MILLISECOND;

/// Evicts one of the obstacle's transactions if that is due, and then answers none. Otherwise it
/// answers in how long one could be.
pub fn stalled(
    session: &Session,
    name: &str,
    caller: &Holder,
    obstacle: &Obstacle,
) -> Option<Micros> {
    let mut soonest = NEVER;
    if !EVICT_STALLED.get() || !session.evicts {
        return Some(soonest);
    }
    for writer in &obstacle.writers {
        let Some(pid) = process::running(writer.xid) else {
            continue;
        };
        let is_still_open = || process::is_running(writer.xid);
        let (stall, is_evicted) = board::get().evict(pid, writer.lease, is_still_open);
        if !is_evicted {
            soonest = soonest.min((writer.lease - stall).max(SHORTEST_PAUSE));
            continue;
        }

        let reason = format!(
            "process {pid} waited {} ms for its client inside a transaction, past a lease of {} ms",
            stall / MILLISECOND,
            writer.lease / MILLISECOND,
        );
        transaction::note_write(Flush::AsConfigured);
        session.log(Event::Eviction, name, &writer.node, caller, Some(&reason));
        let deadline = time::monotonic() + EXIT_PATIENCE;
        while is_still_open() && time::monotonic() < deadline {
            backend::sleep(MILLISECOND);
        }
        return None;
    }
    Some(soonest)
}
