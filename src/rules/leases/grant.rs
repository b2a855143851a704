//! The changes that give a caller a new hold.

use std::rc::Rc;

use crate::leases::release::wait_if_guarded;
use crate::leases::terms::Terms;
use crate::liveness::{loss, recall};
use crate::queue::admission::{Admission, max_sharers};
use crate::time::Micros;
use crate::{
    Annotations, BATCH_ROWS, Change, Decision, Entry, Event, Holder, Job, Kind, Lane, Lock,
    Outcome, Plan, Token, encoding,
};

/// Writes the caller's hold, over its `request` if it has one, and ends what `admission` lists.
pub(crate) fn grant(
    lock: &impl Lock,
    terms: &Terms,
    admission: Admission,
    request: Option<Entry>,
) -> Plan<Option<Token>> {
    let lease = terms.lease_after(request.as_ref());
    let mut new = new_hold(lock, terms, lease, admission.max_sharers);
    new.job = terms.job.as_ref().map(|job| {
        let unfinished = (admission.taken_over.iter()).filter(|hold| !hold.is_finished());
        let attempts = unfinished.filter_map(|hold| Some(hold.job.as_ref()?.attempt));
        let next_attempt = attempts.max().unwrap_or(0).saturating_add(1);
        Rc::new(Job {
            // A scheduled run's earlier attempts have left no row, so its terms bring the number.
            attempt: next_attempt.max(job.attempt),
            started: lock.clock().now,
            ..job.clone()
        })
    });

    let mut changes = Vec::from_iter(admission.discarded.into_iter().map(Change::Discard));
    let mut spare_rows = admission.markers;
    for hold in admission.taken_over {
        spare_rows.extend(take_over(lock, &terms.holder, lease, hold, &mut changes));
    }
    // The caller has the lock again, so its heartbeats must no longer report it as lost.
    let losses = lock.losses_of(&terms.holder.node);
    let losses = losses.filter(|row| row.holder == terms.holder && loss::is_of_loss(row));
    let losses = Vec::from_iter(losses.take(BATCH_ROWS));
    changes.extend((losses.iter()).filter_map(|row| loss::clear(lock, row, &losses)));

    if recall::has_notice(&new) {
        changes.push(Change::Insert(recall::notice(lock, &new, lease)));
    }

    let token = new.token;
    changes.push(match request {
        Some(request) => overwrite(request, new, Annotations::Keep),
        None => match spare_rows.pop() {
            Some(row) => overwrite(row, new, Annotations::Replace),
            None => Change::Insert(new),
        },
    });
    changes.extend(spare_rows.into_iter().map(Change::Delete));
    Plan::new(Some(token), Outcome::Granted, changes)
}

/// Exchanges the caller's hold for one with a new token, in the same mode.
pub(crate) fn replace(lock: &impl Lock, terms: &Terms, hold: &Entry) -> Decision<Option<Token>> {
    wait_if_guarded(lock, hold)?;
    let lease = terms.lease_after(Some(hold));
    let new = Entry {
        path: hold.path.clone(),
        ..new_hold(lock, terms, lease, max_sharers(lock))
    };
    let token = new.token;
    let changes = vec![overwrite(hold.clone(), new, Annotations::Replace)];
    Ok(Plan::new(Some(token), Outcome::Granted, changes))
}

/// Adds to `changes` what it takes to end an expired hold for a `taker` that asks for `lease`.
/// Returns the hold's row if the caller still has to delete or overwrite it.
pub(crate) fn take_over(
    lock: &impl Lock,
    taker: &Holder,
    lease: Micros,
    hold: Entry,
    changes: &mut Vec<Change>,
) -> Option<Entry> {
    // Nobody works under the record of a job, so nobody has lost anything.
    if hold.is_finished() || hold.is_given_up() {
        changes.push(Change::Discard(hold));
        return None;
    }
    if hold.holder != *taker {
        changes.push(Change::Insert(loss::notice(&hold, lock.clock().now, lease)));
        changes.push(Change::Log(Event::Takeover, hold.clone()));
    }
    Some(hold)
}

fn new_hold(lock: &impl Lock, terms: &Terms, lease: Micros, other_sharers: i32) -> Entry {
    let token = lock.fresh_token();
    let now = lock.clock().now;
    let lane = terms.mode.hold_lane();
    let max_sharers = match lane {
        Lane::Exclusive => 0,
        _ => other_sharers.saturating_add(terms.mode.weight()),
    };
    Entry {
        kind: Kind::Hold,
        lane,
        place: encoding::place(lane, token),
        holder: terms.holder.clone(),
        token,
        hold_count: 1,
        permits: terms.mode.permits(),
        weight: terms.mode.extra_weight(),
        max_sharers,
        lease,
        stamp: now,
        since: now.wall,
        keeper: terms.keeper,
        ..Entry::default()
    }
}

/// Writes a new hold over a row. Order means nothing in the exclusive lane, so a row that stays
/// there keeps its place from one holder to the next.
fn overwrite(old: Entry, mut new: Entry, annotations: Annotations) -> Change {
    if old.lane == Lane::Exclusive && new.lane == Lane::Exclusive {
        new.place = old.place;
    }
    Change::Update {
        old,
        new,
        annotations,
    }
}
