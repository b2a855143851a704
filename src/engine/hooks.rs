//! The work that is due when a statement, a transaction or the connection ends: guards to check, a
//! renewal to write, a flush, waiters to wake, and kept holds to free.

use beehive_rules::inspection::describe;
use beehive_rules::leases::{guard, release};
use beehive_rules::{Counter, Entry};

use super::commit::Committing;
use super::transaction::{STATE, exposure, has_own_writes, with_state};
use super::{Call, access, guards, keeper, standbys};
use crate::board::{self, KeySet};
use crate::error::{Error, Result};
use crate::identity;
use crate::pg::hooks::{self, End, Hooks, Statement};
use crate::pg::scan::View;
use crate::pg::table::Access;
use crate::pg::transaction::SubId;
use crate::pg::{self, catalog, server_setting};
use crate::store::{Named, NodeCursor, failover, renewal};

pub const HOOKS: Hooks = Hooks {
    before_commit: || before_commit().map_err(|error| error.report(None)),
    before_prepare: || before_prepare().map_err(|error| error.report(None)),
    after_transaction: after_end,
    after_rollback_of,
    after_statement,
    after_message: || board::attached().map_or((), |board| board.note_end_of_write()),
    at_disconnect,
};

fn before_commit() -> Result<()> {
    // This may wait, so it comes before the guards, whose check holds up takeovers.
    if has_own_writes() {
        standbys::confirm_ceiling(&exposure());
    }
    if guards::exist() {
        check_guards()?;
    } else if !has_own_writes() {
        return Ok(());
    }
    if with_state(|state| state.ends_pause.is_some()) {
        failover::record_end_of_pause();
    }
    renewal::write_deferred();
    let committing = Committing::begin(with_state(|state| state.writes), guards::exist());
    with_state(|state| state.committing = Some(committing));
    Ok(())
}

/// Refuses `PREPARE TRANSACTION` after a write or a guard. A prepared transaction has no backend to
/// evict, to hold off a takeover, or to wake a waiter.
fn before_prepare() -> Result<()> {
    if has_own_writes() || guards::exist() {
        return Err(Error::Prepare);
    }
    Ok(())
}

fn after_end(end: End, written_in_place: Option<u64>) {
    let mut state = STATE.take();
    let committing = state.as_mut().and_then(|state| state.committing.take());
    if let Some(committing) = committing.filter(|_| end == End::Commit) {
        committing.finish(written_in_place);
    }
    if guards::exist() {
        guards::withdraw();
    }
    let Some(board) = board::attached() else {
        return;
    };
    keeper::after_transaction();
    // A procedure keeps its place in the queue across its commits.
    if end == End::Abort {
        board.end_wait();
    }
    let Some(state) = state else { return };
    renewal::after_transaction();
    board.withdraw_open_write();
    match end {
        End::Commit if state.ends_pause.is_some() => {
            board.reopen();
            board.failover().end_pause();
            board.wake(&KeySet::ALL, &KeySet::ALL, state.changed.as_slice());
        }
        End::Commit => board.wake(&state.touched, &state.freed, state.changed.as_slice()),
        End::Abort => board.wake(state.awaited(), &state.touched, &[]),
    }
}

fn after_rollback_of(sub: SubId) {
    guards::after_rollback_of(sub);
    renewal::after_rollback_of(sub);
    let keys = STATE.with_borrow_mut(|state| {
        let state = state.as_mut()?;
        state.first_write.take_if(|first| *first >= sub);
        state.ends_pause.take_if(|made_in| *made_in >= sub);
        Some((*state.awaited(), state.touched))
    });
    if let (Some((awaited, touched)), Some(board)) = (keys, board::attached()) {
        if !has_own_writes() {
            board.withdraw_open_write();
        }
        board.end_wait();
        board.wake(&awaited, &touched, &[]);
    }
}

/// Fails unless each guarded hold still stands.
///
/// Whoever ends a hold first looks for its token on the board, under the lock's mutex. So a hold
/// that stands after its token has been published goes on standing until the commit can be seen.
#[cold]
fn check_guards() -> Result<()> {
    let standing = guards::standing();
    if standing.is_empty() {
        return Ok(());
    }
    // The commit may block these locks' waiters, so they have to be woken afterwards.
    for (_, name, _) in &standing {
        with_state(|state| state.touch(board::key_of(name), true));
    }
    board::get().publish_guards(&Vec::from_iter(standing.iter().map(|(token, ..)| *token)));

    let call = Call::new(Access::Read);
    standing.into_iter().try_for_each(|(token, name, caller)| {
        call.with_lock(&name, |lock| {
            if guard::still_stands(lock, &caller, token) {
                return Ok(());
            }
            board::get().count(Counter::GuardFailures);
            Err(Error::GuardFailed {
                name: name.clone(),
                caller,
                holders: pg::transaction::with_snapshot(|| describe::holders(lock, lock)),
            })
        })
    })
}

/// It runs in a connection that is a node of its own, has had a guard, or keeps a hold alive.
fn after_statement(statement: Statement) {
    // `DISCARD ALL` means that a pooler's client has gone, though the connection stays.
    if statement == Statement::DiscardAll {
        start_over();
    }
    // The statement may have begun a remote transaction, which its extension commits from a hook
    // like beehive's. The guards must be checked before that.
    if guards::exist() {
        hooks::move_to_front();
    }
}

fn start_over() {
    identity::start_over();
    let Some(board) = board::attached() else {
        return;
    };
    if keeper::is_keeper() {
        server_setting::reset_idle_timeout();
        if access::require_writable().is_ok() {
            pg::transaction::with_snapshot(free_kept_holds);
        }
        keeper::resign();
    }
    board.start_over();
}

fn at_disconnect() {
    if keeper::is_keeper() && board::attached().is_some() {
        pg::transaction::last_transaction(free_kept_holds);
    }
}

/// Releases the holds that this connection keeps. They count as free anyway once their keeper has
/// gone. But after a restart nobody could tell that it had gone, and the holds would be held for
/// one more lease.
fn free_kept_holds() {
    if !catalog::has_own_declarations() {
        return;
    }
    let call = Call::new(Access::Write);
    let connection = board::get().connection();
    let is_kept = |row: &Entry| row.is_hold() && row.keeper == Some(connection);
    let free = |(name, row): Named| {
        call.with_lock(&name, |lock| {
            let plan = release::disconnect(lock, &row.holder, connection).ok()?;
            call.apply(lock, &row.holder, plan)
        });
    };
    let Some(nodes) = keeper::resign() else {
        let rows = call.store().rows_in(0, u32::MAX, View::Dirty);
        return rows.filter(|(_, row)| is_kept(row)).for_each(free);
    };
    for node in nodes {
        let mut cursor = NodeCursor::new(&node);
        while let Some(rows) = cursor.next(call.store(), is_kept) {
            rows.into_iter().for_each(free);
        }
    }
}
