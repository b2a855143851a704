//! A lock as the views show it.

use crate::liveness::expiry::{self, Lease};
use crate::liveness::{self, Liveness, loss, recall};
use crate::time::{Micros, NEVER};
use crate::{
    Decision, Entry, Holder, Lane, Lock, Mode, Obstacle, Pid, Plan, Token, WaitFor, queue,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Held,
    Expired,
    /// Another transaction's uncommitted grant.
    Pending,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Expired => "expired",
            Self::Pending => "pending",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Hold {
    pub entry: Entry,
    pub state: State,
    /// On the wall clock. A hold that a connection keeps alive always has a whole lease left.
    pub renewed_at: Micros,
    pub expires_at: Micros,
    pub recalled_at: Option<Micros>,
    /// `expires_at` on the steady clock.
    pub(crate) until: Micros,
}

impl Hold {
    /// The state that `beehive_jobs` shows, if the hold is a job's.
    pub fn job_state(&self) -> &'static str {
        match self.state {
            _ if self.entry.is_finished() => "finished",
            State::Expired => "abandoned",
            State::Held | State::Pending => "running",
        }
    }
}

/// The holds, each once: the exclusive one, or the shared ones from the newest.
pub fn holds(lock: &impl Lock) -> impl Iterator<Item = Hold> {
    // The tuples of one hold share a place, so only the tokens at that place are remembered.
    let mut shown: Vec<(i64, Token)> = Vec::new();
    lock.lanes(Lane::HOLDS)
        .filter(|row| row.is_hold() && !liveness::has_lost_keeper(lock, row))
        .filter(move |row| {
            shown.retain(|(place, _)| *place == row.place);
            let key = (row.place, row.token);
            let is_shown = !shown.contains(&key) && is_tuple_to_show(lock, row);
            shown.extend(is_shown.then_some(key));
            is_shown
        })
        .map(|entry| show(lock, entry))
}

/// A hold is shown by its committed tuple, or by its latest if it has none.
fn is_tuple_to_show(lock: &impl Lock, hold: &Entry) -> bool {
    let rank = |tuple: &Entry| (tuple.is_being_inserted(), tuple.is_being_deleted());
    !hold.is_being_inserted()
        || (lock.stakes_of(&hold.holder).iter())
            .all(|other| other.token != hold.token || rank(other) >= rank(hold))
}

fn show(lock: &impl Lock, entry: Entry) -> Hold {
    let clock = lock.clock();
    let lease = Lease::with_heartbeats(lock, &entry);
    let state = match liveness::of_lease(clock, &lease) {
        _ if entry.is_being_inserted() => State::Pending,
        Liveness::Live(_) => State::Held,
        Liveness::Expired if entry.is_settled() => State::Expired,
        // An open transaction is renewing the hold or its node, unless it is taking the hold away.
        _ if loss::notice_of(lock, &entry).is_some() => State::Expired,
        _ => State::Held,
    };
    Hold {
        state,
        renewed_at: lease.renewed.wall,
        recalled_at: recall::since(clock, &entry),
        expires_at: match expiry::keepers_deadline(clock, &entry).unwrap_or(lease.until) {
            NEVER => clock.now.wall + entry.lease,
            until => clock.wall(until, lease.renewed),
        },
        until: lease.until,
        entry,
    }
}

/// Whether a lock that has no hold exists all the same.
pub fn exists(lock: &impl Lock) -> bool {
    lock.lanes(Lane::STAKES).any(|row| !row.is_being_inserted()) || lock.stored_limit().is_some()
}

/// When a lock that has no hold was last given up, or else was made. None if the rows do not tell:
/// when its last hold ended with no call, or it has had only requests.
pub fn free_since(lock: &impl Lock) -> Option<Micros> {
    // A hold that was discarded in place reads as a marker, but still has its hold count and its times.
    let is_marker = |row: &Entry| row.is_free() && row.hold_count == 0 && !row.is_being_inserted();
    let markers = lock.lane(Lane::Exclusive).filter(is_marker);
    markers.map(|marker| marker.since).max()
}

/// A member of the wait queue: a request, a blocked call, or a call that waits on its request.
#[derive(Clone, Debug)]
pub struct Queued {
    pub holder: Holder,
    pub mode: Mode,
    /// The wall clock when it joined the queue.
    pub since: Micros,
    /// The process of a blocked call.
    pub pid: Option<Pid>,
}

/// The live requests and the blocked calls, in the order in which they are served.
pub fn queue(lock: &impl Lock) -> impl Iterator<Item = Queued> {
    queue::in_order(lock).map(|member| Queued {
        mode: member.stake.mode(),
        holder: member.stake.holder,
        since: member.stake.since,
        pid: member.pid,
    })
}

/// Answers once the token of the newest live hold differs from `seen`.
pub fn watch(lock: &impl Lock, seen: Option<Token>) -> Decision<()> {
    let newest = holds(lock).find(|hold| hold.state == State::Held);
    if newest.as_ref().map(|hold| hold.entry.token) != seen {
        return Ok(Plan::answer(()));
    }
    let until = newest.map(|hold| hold.until);
    let until = until.filter(|until| *until > lock.clock().now.steady);
    Err(Obstacle::until(until.unwrap_or(NEVER), WaitFor::AnyChange).into())
}
