//! The duties of a *keeper*: a connection whose `keep_alive` holds last as long as it does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::liveness::expiry;
use beehive_rules::time::{MILLISECOND, NEVER, SECOND};
use beehive_rules::{Entry, Lock, Micros};

use crate::board;
use crate::pg::{hooks, server_setting, statements};
use crate::store::StoredLock;

/// How often a running statement looks whether its client is still there.
const CLIENT_CHECK: Micros = 500 * MILLISECOND;
/// A connection that has kept holds for more nodes than this finds them by reading the whole table.
const MOST_NODES: usize = 1_000;

thread_local! {
    /// The nodes that this connection has kept holds for, up to one more than [`MOST_NODES`].
    static NODES: RefCell<BTreeSet<Rc<str>>> = const { RefCell::new(BTreeSet::new()) };
    static SHORTEST_LEASE: Cell<Micros> = const { Cell::new(NEVER) };
}

/// Takes on the duties of a keeper, if this connection is the keeper of the row just written.
pub fn adopt(lock: &StoredLock, row: &Entry) {
    if expiry::keeper(lock.clock(), row) != Some(board::get().connection()) {
        return;
    }
    let node = row.holder.node.clone();
    let lease = row.lease;
    board::get().keep(lock.key);
    NODES.with_borrow_mut(|nodes| {
        if nodes.len() <= MOST_NODES {
            nodes.insert(node);
        }
    });
    hooks::call_at_disconnect();
    statements::call_after_utilities();
    if lease < SHORTEST_LEASE.get() {
        SHORTEST_LEASE.set(lease);
        notice_silence_within(lease);
    }
}

/// Has the kernel drop the connection once its peer has been silent for about `lease`.
fn notice_silence_within(lease: Micros) {
    // The kernel counts these in whole seconds, up to this many.
    let seconds = |duration: Micros| (duration / SECOND).clamp(1, i16::MAX.into());
    for (setting, value) in [
        (c"tcp_keepalives_idle", seconds(lease / 2)),
        (c"tcp_keepalives_interval", seconds(lease / 6)),
        (c"tcp_keepalives_count", 3),
        (
            c"tcp_user_timeout",
            (lease / MILLISECOND).clamp(1_000, i32::MAX.into()),
        ),
        (
            c"client_connection_check_interval",
            CLIENT_CHECK / MILLISECOND,
        ),
    ] {
        server_setting::impose(setting, value);
    }
}

pub fn is_keeper() -> bool {
    NODES.with_borrow(|nodes| !nodes.is_empty())
}

/// A keeper's client works elsewhere and leaves the connection idle, so the server must not close
/// it for that. This is repeated since a `SET` or a reload may turn the timeout on again.
pub fn after_transaction() {
    if is_keeper() {
        server_setting::suspend_idle_timeout();
    }
}

/// Gives up a keeper's duties. Answers with the nodes that it has kept holds for, or with none if
/// those are too many to remember.
pub fn resign() -> Option<BTreeSet<Rc<str>>> {
    Some(NODES.take()).filter(|nodes| nodes.len() <= MOST_NODES)
}
