//! The duties of a *keeper*: a connection whose `keep_alive` holds last as long as it does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::time::{MILLISECOND, NEVER, SECOND};
use beehive_rules::{Entry, Lock, Micros, expiry, release};

use super::{Call, access};
use crate::board;
use crate::pg::scan::View;
use crate::pg::table::Access;
use crate::pg::{catalog, hooks, server_setting, transaction};
use crate::store::{Named, NodeCursor, StoredLock};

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
    let (node, lease) = (row.holder.node.clone(), row.lease);
    board::get().keep(lock.key);
    NODES.with_borrow_mut(|nodes| nodes.len() <= MOST_NODES && nodes.insert(node));
    hooks::call_at_disconnect();
    super::watch_statements();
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

fn is_keeper() -> bool {
    NODES.with_borrow(|nodes| !nodes.is_empty())
}

/// A keeper's client works elsewhere and leaves the connection idle, so the server must not close
/// it for that. This is repeated since a `SET` or a reload may turn the timeout on again.
pub fn after_transaction() {
    if is_keeper() {
        server_setting::suspend_idle_timeout();
    }
}

/// Frees the kept holds at `DISCARD ALL`, which means that a pooler's client has gone though the
/// connection stays.
pub fn at_discard_all() {
    let Some(board) = board::attached() else {
        return;
    };
    if is_keeper() {
        server_setting::reset_idle_timeout();
    }
    if is_keeper() && access::require_writable().is_ok() {
        transaction::with_snapshot(free_kept_holds);
    }
    NODES.take();
    board.start_over();
}

pub fn at_disconnect() {
    if is_keeper() && board::attached().is_some() {
        transaction::last_transaction(free_kept_holds);
    }
}

/// Releases the holds that this connection keeps. They count as free anyway once their keeper has
/// gone. But after a restart nobody could tell that it had gone, and the holds would be held for
/// one more lease.
fn free_kept_holds() {
    if !catalog::has_own_declarations() {
        return;
    }
    let (call, connection) = (Call::new(Access::Write), board::get().connection());
    let is_kept = |row: &Entry| row.is_hold() && row.keeper == Some(connection);
    let free = |(name, row): Named| {
        call.with_lock(&name, |lock| {
            let plan = release::disconnect(lock, &row.holder, connection).ok()?;
            call.apply(lock, &row.holder, plan)
        });
    };
    let nodes = NODES.take();
    if nodes.len() > MOST_NODES {
        let rows = call.store().rows_in(0, u32::MAX, View::Dirty);
        return rows.filter(|(_, row)| is_kept(row)).for_each(free);
    }
    for node in nodes {
        let mut cursor = NodeCursor::new(&node);
        while let Some(rows) = cursor.next(call.store(), is_kept) {
            rows.into_iter().for_each(free);
        }
    }
}
