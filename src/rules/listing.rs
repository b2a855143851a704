//! A lock as the views show it.

use std::collections::{BTreeMap, HashSet};

use crate::expiry::{Standing, has_lost_keeper, standing, term};
use crate::time::{Micros, NEVER};
use crate::{Decision, Entry, Holder, Lane, Lock, Mode, Obstacle, Pid, Plan, Seat, Token, loss};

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
    /// On the wall clock. A hold that a connection keeps has always a whole lease left.
    pub renewed_at: Micros,
    pub expires_at: Micros,
    until: Micros,
}

impl Hold {
    /// The state of the job that this is.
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
    let mut seen = HashSet::new();
    lock.lanes(Lane::HOLDS)
        .filter(|row| row.is_hold() && !has_lost_keeper(lock, row))
        .filter(move |row| is_best_version(lock, row) && seen.insert(row.token))
        .map(|entry| show(lock, entry))
}

/// The committed version speaks for a hold. Without one, the latest does.
fn is_best_version(lock: &impl Lock, hold: &Entry) -> bool {
    let rank = |version: &Entry| (version.is_pending(), version.is_superseded());
    !hold.is_pending()
        || (lock.claims_of(&hold.holder).iter())
            .all(|other| other.token != hold.token || rank(other) >= rank(hold))
}

fn show(lock: &impl Lock, entry: Entry) -> Hold {
    let clock = lock.clock();
    let term = term(lock, &entry);
    let is_undecided = term.prolonged_by.is_some() || !entry.is_settled();
    let state = if entry.is_pending() {
        State::Pending
    } else if term.until > clock.now.steady || (is_undecided && !loss::is_noticed(lock, &entry)) {
        State::Held
    } else {
        State::Expired
    };
    Hold {
        state,
        renewed_at: term.renewed.wall,
        expires_at: match term.until {
            NEVER => clock.now.wall + entry.lease,
            until => clock.wall(until, term.renewed),
        },
        until: term.until,
        entry,
    }
}

/// Whether a lock that has no hold exists all the same.
pub fn exists(lock: &impl Lock) -> bool {
    lock.lanes(Lane::CLAIMS).any(|row| !row.is_pending())
}

/// A place in the queue.
#[derive(Clone, Debug)]
pub struct Place {
    pub holder: Holder,
    pub mode: Mode,
    pub since: Micros,
    /// The blocked call that stands there.
    pub pid: Option<Pid>,
}

/// The live requests and the blocked calls, in their order.
pub fn queue(lock: &impl Lock) -> Vec<Place> {
    let mut places = BTreeMap::new();
    for waiter in lock.waiters() {
        let place = Place {
            holder: waiter.holder.clone(),
            mode: waiter.mode,
            since: waiter.since,
            pid: Some(waiter.pid),
        };
        places.insert(waiter.ticket, place);
    }
    for request in lock.lanes(Lane::QUEUE) {
        if let Some(awaited) = places.get_mut(&request.place) {
            awaited.since = request.since;
        } else if !matches!(standing(lock, &request), Standing::Expired | Standing::Gone) {
            let place = Place {
                mode: request.mode(),
                holder: request.holder,
                since: request.since,
                pid: None,
            };
            places.insert(request.place, place);
        }
    }
    places.into_values().collect()
}

/// Answers once the newest live token is another than `seen`.
pub fn watch(lock: &impl Lock, seen: Option<Token>) -> Decision<()> {
    let newest = holds(lock).find(|hold| hold.state == State::Held);
    if newest.as_ref().map(|hold| hold.entry.token) != seen {
        return Ok(Plan::answer(()));
    }
    let until = newest.map(|hold| hold.until);
    let until = until.filter(|until| *until > lock.clock().now.steady);
    Err(Obstacle::until(until.unwrap_or(NEVER), Seat::Watch).into())
}
