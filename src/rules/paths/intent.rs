//! Intents: the rows by which a lock knows of the paths below it.
//!
//! The stake on the path `a/b/c` is one row, under that name, which has the lease. The locks `a`
//! and `a/b` each get an *intent* that points to it. An intent has no lease of its own, and is live
//! exactly when its stake is, so no part of a path can expire or be taken apart from the rest, and
//! a renewal, a heartbeat or a guard concerns one row.
//!
//! An intent conflicts with another holder's exclusive hold, and with nothing else. It is written in
//! the transaction that writes its stake, and removed only after that stake has been ended.

use std::rc::Rc;

use crate::leases::{grant, marker};
use crate::liveness::{self, Liveness};
use crate::queue::admission::add_to;
use crate::queue::{self, Contender};
use crate::time::{MILLISECOND, Micros, NEVER};
use crate::{
    Applicant, BATCH_ROWS, Below, Change, Decision, Entry, Holder, Kind, Lane, Lock, Mode,
    Obstacle, Outcome, Plan, Stop, Takeover, WaitFor, encoding,
};

/// A transaction that changes a path's stake alone wakes nobody who waits above it. So a call that
/// waits for the end of such a transaction looks again this often.
const LOOK_AGAIN: Micros = 50 * MILLISECOND;

/// A lock among those above and below it.
pub trait Tree: Lock {
    /// A related lock. It is read without its mutex, so a row may be missed: what it shows is a
    /// reason to wait or to refuse, and never a reason to grant.
    fn peek<'a>(&'a self, name: &'a str) -> impl Lock;

    /// Whether the holder has a path below this name.
    fn has_intent_of(&self, holder: &Holder) -> bool {
        (self.lane(Lane::Intent)).any(|row| !row.is_free() && row.holder == *holder)
    }
}

/// The names above a path, from the top down.
pub fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(end, _)| &name[..end])
}

/// Whether the stake that an intent points to is live.
#[derive(Debug)]
pub(crate) enum Standing {
    /// It counts as live, and this is what a caller above it waits for.
    Live(Obstacle),
    Expired,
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

/// The intent for a stake on a path.
pub(crate) fn of(stake: &Entry) -> Entry {
    let lane = if stake.is_hold() {
        Lane::Intent
    } else {
        Lane::IntentQueue
    };
    Entry {
        kind: Kind::Intent,
        lane,
        place: encoding::place(lane, number(stake)),
        holder: stake.holder.clone(),
        stamp: stake.stamp,
        since: stake.since,
        path: stake.path.clone(),
        ..Entry::default()
    }
}

/// Where a stake's intents are, at each of its ancestors.
pub fn address(stake: &Entry) -> (Lane, i64) {
    let intent = of(stake);
    (intent.lane, intent.place)
}

fn number(row: &Entry) -> i64 {
    row.path.as_ref().map_or(0, |path| path.number)
}

/// Writes the intent for a request. That conflicts with no hold, so it needs no admission.
pub fn enqueue(request: &Entry) -> Plan<()> {
    Plan::new((), Outcome::IntentAdded, vec![Change::Insert(of(request))])
}

/// The stake on a path that this change ends, and whose intents must go after it.
#[inline]
pub fn ended_by(change: &Change) -> Option<&Entry> {
    let old = change.removed()?;
    let goes_on = || change.written().is_some_and(|new| new.path == old.path);
    (old.path.is_some() && old.is_stake() && !goes_on()).then_some(old)
}

/// The intent at one ancestor that must go once its stake has ended.
pub struct Removal<'a> {
    pub ancestor: &'a str,
    pub lane: Lane,
    pub place: i64,
    pub stake: &'a Entry,
    /// No rollback can bring the stake back, so nobody has to wait for this transaction.
    is_final: bool,
}

/// What has to follow a change that ends the stake on a path.
pub fn removals_after(ending: &Change) -> impl Iterator<Item = Removal<'_>> {
    let ended = ended_by(ending).and_then(|stake| Some((stake, stake.path.as_ref()?)));
    ended.into_iter().flat_map(move |(stake, path)| {
        let (lane, place) = address(stake);
        let is_final = matches!(ending, Change::Discard(_));
        ancestors(&path.name).map(move |ancestor| Removal {
            ancestor,
            lane,
            place,
            stake,
            is_final,
        })
    })
}

impl Removal<'_> {
    /// `rows` are the ancestor's in that lane, from that place on.
    pub fn plan(&self, rows: Vec<Entry>) -> Plan<()> {
        let remove = if self.is_final {
            Change::Discard
        } else {
            Change::Delete
        };
        let own = (rows.into_iter()).filter(|row| row.path == self.stake.path && row.is_settled());
        Plan::new((), Outcome::IntentRemoved, own.map(remove).collect())
    }
}

/// A tuple of the stake that the intent points to. `below` is the lock of the intent's path.
pub fn stake(below: &impl Lock, intent: &Entry) -> Option<Entry> {
    let mut stakes = below.stakes_of(&intent.holder).into_iter();
    stakes.find(|stake| stake.path == intent.path)
}

/// Whether the stake that one of the lock's intents points to is live, if it still has a row.
pub(crate) fn look_below(lock: &impl Tree, intent: &Entry) -> Option<Standing> {
    let below = lock.peek(&intent.path.as_ref()?.name);
    Some(standing_of(&below, stake(&below, intent)?))
}

fn standing_of(below: &impl Lock, stake: Entry) -> Standing {
    let mut rival = Contender::of_row(below, stake);
    let soon = below.clock().now.steady + LOOK_AGAIN;
    if !rival.counts_as_live() {
        if !queue::is_awaited(below, &rival.stake) {
            return Standing::Expired;
        }
        rival.liveness = Liveness::Live(soon);
    }
    let mut obstacle = Obstacle::until(NEVER, WaitFor::AnyChange);
    add_to(&mut obstacle, below, &rival);
    if let Liveness::Undecided(_) = rival.liveness {
        obstacle.until = match liveness::by_lease(below, &rival.stake) {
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

/// The intents that stand between the applicant and the lock, whatever has become of their stakes.
pub(crate) fn rivals(lock: &impl Lock, applicant: Applicant) -> impl Iterator<Item = Entry> {
    let is_exclusive = applicant.mode == Mode::Exclusive;
    let held = lock.lanes(is_exclusive.then_some(Lane::Intent));
    let requested = (lock.lanes(is_exclusive.then_some(Lane::IntentQueue)))
        .take_while(move |row| queue::is_ahead(row.place, applicant.ticket));
    (held.chain(requested)).filter(move |row| conflicts(row, applicant))
}

/// [`Lock::paths_below`]. The first live path ends the search, so the cost does not grow with how
/// many are held.
pub fn paths_below(lock: &impl Tree, applicant: Applicant) -> Below {
    let wait_for = applicant.wait_for_grant();
    let mut below = Below::None;
    for intent in rivals(lock, applicant) {
        match look_below(lock, &intent) {
            Some(Standing::Live(obstacle)) => {
                return Below::Live(Obstacle {
                    wait_for,
                    ..obstacle
                });
            }
            _ if !intent.is_settled() => {
                let soon = lock.clock().now.steady + LOOK_AGAIN;
                return Below::Live(Obstacle::until(soon, wait_for));
            }
            _ => below = Below::Expired,
        }
    }
    below
}

/// Ends the expired stake that an intent points to, after [`Stop::ExpiredPaths`]. `below` is the
/// lock of the intent's path. Answers whether there was such a stake; if not, the intent is stray.
pub fn take_over(below: &impl Lock, intent: &Entry, takeover: &Takeover) -> Decision<bool> {
    let Some(stake) = stake(below, intent) else {
        return Ok(Plan::answer(false));
    };
    let wait_for = takeover.applicant().wait_for_grant();
    if let Standing::Live(obstacle) = standing_of(below, stake.clone()) {
        return Err(Stop::Blocked(Obstacle {
            wait_for,
            ..obstacle
        }));
    }
    if stake.is_hold() && below.is_guarded(stake.token) {
        return Err(Obstacle::until(below.clock().now.steady + LOOK_AGAIN, wait_for).into());
    }
    let mut changes = Vec::new();
    if stake.is_hold() && !liveness::has_lost_keeper(below, &stake) {
        let row = grant::take_over(below, &takeover.taker, takeover.lease, stake, &mut changes);
        changes.extend(row.map(|row| marker::replace_stake(below, row)));
    } else {
        changes.push(Change::Discard(stake));
        marker::keep_lock_in_existence(below, &mut changes);
    }
    Ok(Plan::new(true, Outcome::Cleared, changes))
}

/// [`Lock::is_outranked_by_path`]. As for a conflicting hold of the same name, that can be true
/// only in a copy of the table.
pub fn is_outranked(lock: &impl Tree, hold: &Entry) -> bool {
    let is_anothers = |row: Entry| row.kind == Kind::Intent && row.holder != hold.holder;
    let below = lock.lanes((hold.lane == Lane::Exclusive).then_some(Lane::Intent));
    let newer_below = below.take_while(|row| number(row) > hold.token);
    let is_newer =
        |row: Entry| row.is_hold() && row.holder != hold.holder && row.token > hold.token;
    let mut above = hold.path.iter().flat_map(|path| ancestors(&path.name));
    newer_below.take(BATCH_ROWS).any(is_anothers)
        || above.any(|name| lock.peek(name).lane(Lane::Exclusive).any(is_newer))
}

/// One of the newest paths below the lock that is held, and its holder.
pub(crate) fn a_held_path(lock: &impl Tree) -> Option<(Rc<str>, Holder)> {
    const NEWEST: usize = 64;
    let is_live = |row: &Entry| matches!(look_below(lock, row), Some(Standing::Live(_)));
    let intent = lock.lane(Lane::Intent).take(NEWEST).find(is_live)?;
    Some((intent.path?.name.clone(), intent.holder))
}
