//! Holds that last as long as this connection does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use beehive_rules::time::{MILLISECOND, NEVER, SECOND};
use beehive_rules::{Entry, Lock, Micros, expiry, release};

use super::Session;
use crate::board;
use crate::pg::scan::View;
use crate::pg::table::Access;
use crate::pg::{hooks, setting, transaction};
use crate::store::{Store, StoredLock};

/// How often a running statement looks whether its client is still there.
const CLIENT_CHECK: Micros = 500 * MILLISECOND;

thread_local! {
    static NODES: RefCell<BTreeSet<Rc<str>>> = const { RefCell::new(BTreeSet::new()) };
    static SHORTEST_LEASE: Cell<Micros> = const { Cell::new(NEVER) };
}

/// Takes on the duties of a keeper, if this connection is that of the row just written.
pub fn adopt(lock: &StoredLock, row: &Entry) {
    let board = board::get();
    if expiry::keeper(lock.clock(), row) != Some(board.connection) {
        return;
    }
    board.keep(lock.key);
    NODES.with_borrow_mut(|nodes| nodes.insert(row.holder.node.clone()));
    hooks::call_at_disconnect();
    if row.lease < SHORTEST_LEASE.get() {
        SHORTEST_LEASE.set(row.lease);
        notice_silence_within(row.lease);
    }
}

/// Has the kernel drop the connection once its peer has been silent for about `lease`.
fn notice_silence_within(lease: Micros) {
    // The kernel counts these in whole seconds, up to this many.
    let seconds = |duration: Micros| (duration / SECOND).clamp(1, i16::MAX.into());
    let (idle, interval) = (seconds(lease / 2), seconds(lease / 6));
    let milliseconds = (lease / MILLISECOND).clamp(1_000, i32::MAX.into());
    setting::impose(c"tcp_keepalives_idle", idle);
    setting::impose(c"tcp_keepalives_interval", interval);
    setting::impose(c"tcp_keepalives_count", 3);
    setting::impose(c"tcp_user_timeout", milliseconds);
    setting::impose(
        c"client_connection_check_interval",
        CLIENT_CHECK / MILLISECOND,
    );
}

/// The holds of a keeper that has gone are free without this. But after a restart nobody could
/// tell that it had gone, and they would be held for one more lease.
pub fn free_kept_holds() {
    let Some(board) = board::attached() else {
        return;
    };
    transaction::last_transaction(|| {
        if !Store::exists() {
            return;
        }
        let session = Session::new(Access::Write);
        for node in NODES.take() {
            let rows = session.store().rows_of(&node, View::Recent);
            let kept =
                rows.filter(|(_, row)| row.is_hold() && row.keeper == Some(board.connection));
            for (name, holder) in BTreeSet::from_iter(kept.map(|(name, row)| (name, row.holder))) {
                session.with_lock(&name, |lock| {
                    if let Ok(plan) = release::disconnect(lock, &holder, board.connection) {
                        session.apply(lock, &holder, plan);
                    }
                });
            }
        }
    });
}
