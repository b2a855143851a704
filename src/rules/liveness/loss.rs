//! Telling a node of the holds that were taken from it.
//!
//! Whoever takes a hold away writes a *notice*, which the node's heartbeats report until the node
//! releases that lock's name. If the taker has yet to commit, the release cannot delete the notice,
//! and does not wait. It writes a *waiver* instead: heartbeats no longer report the notice, and
//! should the taker roll back, they do not keep alive the hold that the node has let go of.
//!
//! A new grant clears the holder's notices as a release does. It too can meet one that it cannot
//! delete: cleanup ends a hold at once, but its notice waits for the commit.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use crate::liveness::recall;
use crate::time::{Clock, Micros, Stamp};
use crate::{
    BATCH_ROWS, Change, Entry, Holder, Kind, Lane, Lock, Role, RowId, Stop, TokenCheck, encoding,
};

/// The number by which a notice identifies a stake: a hold's token, or a request's ticket.
fn number(stake: &Entry) -> i64 {
    if stake.is_request() {
        stake.place
    } else {
        stake.token
    }
}

/// The notice for a stake. `allowance` is how long the transaction that writes it may stall.
pub fn notice(stake: &Entry, now: Stamp, allowance: Micros) -> Entry {
    Entry {
        kind: Kind::Notice,
        lane: Lane::Loss,
        place: number(stake),
        holder: stake.holder.clone(),
        token: number(stake),
        lease: allowance,
        stamp: now,
        since: stake.stamp.steady,
        ..Entry::default()
    }
}

/// Whether the row is a notice or a waiver. A recall notice is neither, and goes only with its hold.
pub(crate) fn is_of_loss(row: &Entry) -> bool {
    matches!(row.kind, Kind::Notice | Kind::Waiver)
}

/// The row that cancels this notice.
fn waiver(lock: &impl Lock, notice: Entry) -> Entry {
    Entry {
        kind: Kind::Waiver,
        place: encoding::waiver_place(lock.fresh_token()),
        id: RowId::default(),
        uncommitted: None,
        ..notice
    }
}

/// The rows of this `kind` that are about the same loss as `row`, a notice or a waiver.
pub(crate) fn alike(lock: &impl Lock, row: &Entry, kind: Kind) -> impl Iterator<Item = Entry> {
    let wanted = (kind, row.token, row.since);
    (lock.losses_of(&row.holder.node)).filter(move |it| (it.kind, it.token, it.since) == wanted)
}

/// The change that clears a notice or a waiver whose stake is gone, unless none is needed. `row` is
/// one of `rows`, which the caller clears together.
pub(crate) fn clear(lock: &impl Lock, row: &Entry, rows: &[Entry]) -> Option<Change> {
    if row.is_settled() {
        // A waiver goes only with its notice, which may have been committed since `rows` were read.
        let is_deleted =
            |notice: Entry| rows.iter().any(|it| it.id == notice.id && it.is_settled());
        let may_go = row.kind != Kind::Waiver || alike(lock, row, Kind::Notice).all(is_deleted);
        return may_go.then(|| Change::Delete(row.clone()));
    }
    let is_reported =
        row.kind == Kind::Notice && alike(lock, row, Kind::Waiver).all(|it| it.is_being_inserted());
    is_reported.then(|| Change::Insert(waiver(lock, row.clone())))
}

/// The notice which says that the stake has been, or is being, taken away.
pub(crate) fn notice_of(lock: &impl Lock, stake: &Entry) -> Option<Entry> {
    (lock.losses_of(&stake.holder.node))
        .find(|row| row.kind == Kind::Notice && row.token == number(stake))
}

/// Whether the holder has released this hold while another transaction was taking it.
pub(crate) fn is_waived(lock: &impl Lock, hold: &Entry) -> bool {
    // The wall clock of a stamp changes with no renewal in `expiry::without_earlier_keeper`.
    let renewal = |row: &Entry| (row.token, row.stamp.era, row.stamp.steady);
    (lock.losses_of(&hold.holder.node)).any(|row| {
        row.kind == Kind::Waiver && !row.is_being_inserted() && renewal(&row) == renewal(hold)
    })
}

/// The names that a heartbeat reports as lost, from all of its node's rows in [`Lane::Loss`].
pub fn reported(
    clock: &Clock,
    rows: impl Iterator<Item = (Rc<str>, Entry)>,
    role: Role,
) -> BTreeSet<Rc<str>> {
    let mut lost = Vec::new();
    let mut waived = HashSet::new();
    let mut recalled = Vec::new();
    for (name, row) in rows.filter(|(_, row)| row.holder.role == role) {
        // If the hold was renewed after its waiver, a later notice is for another renewal.
        let renewal = (name, row.token, row.since);
        match row.kind {
            Kind::Notice => lost.push(renewal),
            Kind::RecallNotice if recall::is_recalled(clock, &row) => recalled.push(renewal),
            Kind::Waiver if !row.is_being_inserted() => drop(waived.insert(renewal)),
            _ => {}
        }
    }
    let unwaived = lost.into_iter().filter(|loss| !waived.contains(loss));
    unwaived.chain(recalled).map(|(name, ..)| name).collect()
}

/// The changes that drop the caller's notices among `rows`. A caller that names no thread drops
/// those of all its node's threads, because the heartbeat that reported them named none either.
pub(crate) fn forget(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
    rows: impl Iterator<Item = Entry>,
) -> Result<Vec<Change>, Stop> {
    let rows = Vec::from_iter(rows);
    let mut changes = Vec::new();
    for row in &rows {
        let is_addressed = (&row.holder.node, row.holder.role) == (&caller.node, caller.role)
            && (caller.thread.is_empty() || caller.thread == row.holder.thread);
        if !is_of_loss(row) || !is_addressed || !token.admits(row.token) {
            continue;
        }
        let mut tuples = lock.stakes_of(&row.holder);
        tuples.retain(|stake| number(stake) == row.token);
        let is_gone = row.is_settled() || tuples.is_empty();
        match (tuples.into_iter()).find(|stake| stake.is_hold() && !stake.is_being_inserted()) {
            None if is_gone => changes.extend(clear(lock, row, &rows)),
            Some(hold) if row.kind == Kind::Notice && !is_waived(lock, &hold) => {
                // With the hold's own stamp, the waiver lapses if the hold is renewed after all.
                let notice = notice(&hold, hold.stamp, hold.lease);
                changes.push(Change::Insert(waiver(lock, notice)));
            }
            _ => {}
        }
        if changes.len() > BATCH_ROWS {
            return Err(Stop::TooManyRows(Lane::Loss));
        }
    }
    Ok(changes)
}
