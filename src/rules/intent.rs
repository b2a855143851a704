//! Intents: the rows by which a lock knows of the paths below it.
//!
//! The claim on the path `a/b/c` is one row, under that name, which has the lease. The locks `a`
//! and `a/b` each get an *intent* that points to it. An intent has no lease of its own, and is live
//! exactly when its claim is, so no part of a path can expire or be taken apart from the rest, and
//! a renewal, a heartbeat or a guard concerns one row.
//!
//! An intent conflicts with another holder's exclusive hold, and with nothing else. It is written in
//! the transaction that writes its claim, and removed only after that claim has been ended.

use std::rc::Rc;

use crate::admission::{Admission, Applicant, add_to};
use crate::deadlock::{Blocker, Party};
use crate::liveness::{self, Liveness};
use crate::queue::{self, Claimant};
use crate::time::{MILLISECOND, Micros, NEVER};
use crate::{
    BATCH_ROWS, Change, Decision, Entry, Holder, Kind, Lane, Lock, Mode, Obstacle, Outcome, Plan,
    Stop, Ticket, WaitFor, grant, marker,
};

/// A transaction that changes a path's claim alone wakes nobody who waits above it. So a call that
/// waits for the end of such a transaction looks again this often.
const LOOK_AGAIN: Micros = 50 * MILLISECOND;

/// Whether the claim that an intent points to is live.
#[derive(Debug)]
pub enum Standing {
    /// It counts as live, and this is what a caller above it waits for.
    Live(Obstacle),
    Expired,
}

/// A caller that is to have a lock once the expired paths below it have been ended.
#[derive(Clone, Debug)]
pub struct Takeover {
    pub taker: Holder,
    pub lease: Micros,
    pub ticket: Option<Ticket>,
}

impl Takeover {
    fn applicant(&self) -> Applicant<'_> {
        Applicant {
            holder: &self.taker,
            mode: Mode::Exclusive,
            ticket: self.ticket,
        }
    }

    /// Whether the path that this row points to has to be ended.
    pub fn concerns(&self, row: &Entry) -> bool {
        conflicts(row, self.applicant())
    }
}

/// The intent for a claim on a path.
pub(crate) fn of(claim: &Entry) -> Entry {
    let lane = if claim.is_hold() {
        Lane::Intent
    } else {
        Lane::IntentQueue
    };
    Entry {
        kind: Kind::Intent,
        lane,
        place: place(claim),
        holder: claim.holder.clone(),
        stamp: claim.stamp,
        since: claim.since,
        path: claim.path.clone(),
        ..Entry::default()
    }
}

/// Where a claim's intents are, at each of its ancestors.
pub fn address(claim: &Entry) -> (Lane, i64) {
    let intent = of(claim);
    (intent.lane, intent.place)
}

fn place(claim: &Entry) -> i64 {
    let number = claim.path.as_ref().map_or(0, |path| path.number);
    if claim.is_hold() { -number } else { number }
}

/// Writes the intent for a request. That conflicts with no hold, so it needs no admission.
pub fn enqueue(request: &Entry) -> Plan<()> {
    Plan::new((), Outcome::IntentAdded, vec![Change::Insert(of(request))])
}

/// The claim on a path that this change ends, and whose intents must go after it.
#[inline]
pub fn ended_by(change: &Change) -> Option<&Entry> {
    let old = change.removed()?;
    let goes_on = || change.written().is_some_and(|new| new.path == old.path);
    (old.path.is_some() && old.is_claim() && !goes_on()).then_some(old)
}

/// Removes `rows`, the versions of an intent whose claim has ended. `is_final` says that no rollback
/// can bring the claim back, and then nobody has to wait for this transaction.
pub fn remove(rows: Vec<Entry>, is_final: bool) -> Plan<()> {
    let remove = if is_final {
        Change::Discard
    } else {
        Change::Delete
    };
    let changes = rows.into_iter().filter(Entry::is_settled).map(remove);
    Plan::new((), Outcome::IntentRemoved, changes.collect())
}

/// A version of the claim that the intent points to. `below` is the lock of the intent's path.
pub fn claim(below: &impl Lock, intent: &Entry) -> Option<Entry> {
    let mut claims = below.claims_of(&intent.holder).into_iter();
    claims.find(|claim| claim.path == intent.path)
}

/// Whether the intent's claim is live, if it still has a row. `below` is the lock of the intent's
/// path.
pub fn standing(below: &impl Lock, intent: &Entry) -> Option<Standing> {
    Some(standing_of(below, claim(below, intent)?))
}

fn standing_of(below: &impl Lock, claim: Entry) -> Standing {
    let mut rival = Claimant::of_row(below, claim);
    let soon = below.clock().now.steady + LOOK_AGAIN;
    if !rival.counts_as_live() {
        if !queue::is_awaited(below, &rival.claim) {
            return Standing::Expired;
        }
        rival.liveness = Liveness::Live(soon);
    }
    let mut obstacle = Obstacle::until(NEVER, WaitFor::AnyChange);
    add_to(&mut obstacle, below, &rival);
    if let Liveness::Undecided(_) = rival.liveness {
        obstacle.until = match liveness::by_lease(below, &rival.claim) {
            Liveness::Live(until) => until,
            _ => soon,
        };
    }
    Standing::Live(obstacle)
}

fn conflicts(row: &Entry, applicant: Applicant) -> bool {
    row.kind == Kind::Intent
        && row.holder != *applicant.holder
        && (row.lane == Lane::Intent || queue::is_ahead(row.place, applicant.ticket))
}

/// The intents that stand between the applicant and the lock, whatever has become of their claims.
fn rivals(lock: &impl Lock, applicant: Applicant) -> impl Iterator<Item = Entry> {
    let is_exclusive = applicant.mode == Mode::Exclusive;
    let held = lock.lanes(is_exclusive.then_some(Lane::Intent));
    let requested = (lock.lanes(is_exclusive.then_some(Lane::IntentQueue)))
        .take_while(move |row| queue::is_ahead(row.place, applicant.ticket));
    (held.chain(requested)).filter(move |row| conflicts(row, applicant))
}

/// Completes an `admission` to the lock itself with the paths below it. The first live one ends the
/// search, so the cost does not grow with how many are held. `lease` is the applicant's.
pub(crate) fn admit_above(
    lock: &impl Lock,
    applicant: Applicant,
    lease: Micros,
    admission: Result<Admission, Stop>,
) -> Result<Admission, Stop> {
    if applicant.mode != Mode::Exclusive || matches!(admission, Err(Stop::Blocked(_))) {
        return admission;
    }
    let (wait_for, mut has_expired) = (applicant.wait_for_grant(), false);
    for intent in rivals(lock, applicant) {
        let obstacle = match lock.look_below(&intent) {
            Some(Standing::Live(obstacle)) => obstacle,
            _ if !intent.is_settled() => {
                Obstacle::until(lock.clock().now.steady + LOOK_AGAIN, wait_for)
            }
            _ => {
                has_expired = true;
                continue;
            }
        };
        return Err(Stop::Blocked(Obstacle {
            wait_for,
            ..obstacle
        }));
    }
    // The grant must follow the takeover at once, so the lock's own rows are cleared before it.
    if has_expired && admission.is_ok() {
        return Err(Stop::ExpiredPaths(Box::new(Takeover {
            taker: applicant.holder.clone(),
            lease,
            ticket: applicant.ticket,
        })));
    }
    admission
}

/// Ends the expired claim that an intent points to, after [`Stop::ExpiredPaths`]. `below` is the
/// lock of the intent's path. Answers whether there was such a claim; if not, the intent is stray.
pub fn take_over(below: &impl Lock, intent: &Entry, takeover: &Takeover) -> Decision<bool> {
    let Some(claim) = claim(below, intent) else {
        return Ok(Plan::answer(false));
    };
    let wait_for = takeover.applicant().wait_for_grant();
    if let Standing::Live(obstacle) = standing_of(below, claim.clone()) {
        return Err(Stop::Blocked(Obstacle {
            wait_for,
            ..obstacle
        }));
    }
    if claim.is_hold() && below.is_guarded(claim.token) {
        return Err(Obstacle::until(below.clock().now.steady + LOOK_AGAIN, wait_for).into());
    }
    let mut changes = Vec::new();
    if claim.is_hold() && !liveness::has_lost_keeper(below, &claim) {
        let row = grant::take_over(below, &takeover.taker, takeover.lease, claim, &mut changes);
        changes.extend(row.map(|row| marker::replace_claim(below, row)));
    } else {
        changes.push(Change::Discard(claim));
        marker::keep_lock_in_existence(below, &mut changes);
    }
    Ok(Plan::new(true, Outcome::Cleared, changes))
}

/// The edges of the waits-for graph from the applicant to the paths below the lock.
pub(crate) fn blockers(lock: &impl Lock, applicant: Applicant) -> Vec<Blocker<Party>> {
    let blocker = |(party, lane)| Blocker {
        is_queued: lane == Lane::IntentQueue,
        ..Blocker::outright(party)
    };
    Vec::from_iter(parties_of(lock, rivals(lock, applicant)).map(blocker))
}

/// Whom the live paths below the lock depend on.
pub(crate) fn parties(lock: &impl Lock) -> impl Iterator<Item = Party> {
    let intents = (lock.lanes(Lane::INTENTS)).filter(|row| row.kind == Kind::Intent);
    parties_of(lock, intents).map(|(party, _)| party)
}

/// The party that each live intent depends on. Of consecutive intents of one holder, those after
/// the first that is live and settled add nothing.
fn parties_of(
    lock: &impl Lock,
    intents: impl Iterator<Item = Entry>,
) -> impl Iterator<Item = (Party, Lane)> {
    let mut last_holder = None;
    intents.filter_map(move |intent| {
        if intent.is_settled() && last_holder.as_ref() == Some(&intent.holder) {
            return None;
        }
        let Standing::Live(obstacle) = lock.look_below(&intent)? else {
            return None;
        };
        let party = match obstacle.writer() {
            Some(xid) => Party::Transaction(xid),
            None => Party::Holder(last_holder.insert(intent.holder).clone()),
        };
        Some((party, intent.lane))
    })
}

/// Whether another holder was granted a related path, or an ancestor of this path, after this hold.
/// As for a conflicting hold of the same name, that can be true only in a copy of the table.
pub(crate) fn is_outranked(lock: &impl Lock, hold: &Entry) -> bool {
    let is_anothers = |row: Entry| row.kind == Kind::Intent && row.holder != hold.holder;
    let below = lock.lanes((hold.lane == Lane::Exclusive).then_some(Lane::Intent));
    let newer = below.take_while(|row| -row.place > hold.token);
    newer.take(BATCH_ROWS).any(is_anothers)
        || (hold.path.is_some() && lock.is_outranked_from_above(hold))
}

/// Whether another holder was granted this ancestor after the `hold` of a path below it.
pub fn outranks(ancestor: &impl Lock, hold: &Entry) -> bool {
    (ancestor.lane(Lane::Exclusive))
        .any(|row| row.is_hold() && row.holder != hold.holder && row.token > hold.token)
}

/// One of the newest paths below the lock that is held, and its holder.
pub(crate) fn a_held_path(lock: &impl Lock) -> Option<(Rc<str>, Holder)> {
    const NEWEST: usize = 64;
    let is_live = |row: &Entry| matches!(lock.look_below(row), Some(Standing::Live(_)));
    let intent = lock.lane(Lane::Intent).take(NEWEST).find(is_live)?;
    Some((intent.path?.name.clone(), intent.holder))
}
