//! Paths: exclusive holds that also exclude the names above them, and the paths below them.
//!
//! A path is an ordinary exclusive stake on its name, with an [`intent`] at each ancestor. The rule
//! here decides for the name and all its ancestors at once, so a caller never has part of a path.
//! One that has to wait has a single ticket for the queues of the path and of each ancestor. It
//! then waits only for holders and for lower tickets, so callers that each take one path cannot
//! wait in a circle.

pub mod intent;

use std::rc::Rc;

use intent::Tree;
pub use intent::ancestors;

use crate::leases::acquire::{Verdict, consider};
use crate::leases::stakes::Stakes;
use crate::leases::terms::{IfHeld, Terms};
use crate::leases::{grant, marker, request};
use crate::limits::{BadArgument, Checked};
use crate::queue::admission::{Admission, admit_intent};
use crate::time::Micros;
use crate::{
    Applicant, Change, Decision, Entry, Holder, Lane, Lock, Mode, Obstacle, Outcome, Path, Plan,
    Quoted, Refusal, Stop, Ticket, Token, WaitFor,
};

/// Refuses a name that has an empty part.
pub fn check(name: &str) -> Checked<()> {
    if name.split('/').any(str::is_empty) {
        let message = format!("path {} has an empty part", Quoted(name));
        return Err(BadArgument::new(message)
            .hint("Write it like tenant/42, with no slash at either end and none doubled."));
    }
    Ok(())
}

/// The plans that give a caller a path. All are written, or none.
#[derive(Debug)]
pub struct Grant {
    /// One for each ancestor, from the top down. There are none for a renewal.
    pub ancestors: Vec<Plan<()>>,
    pub own: Plan<Option<Token>>,
}

/// The lock at which a caller is stopped, and why.
#[derive(Debug)]
pub struct Hurdle {
    /// Which ancestor it is, from the top. None for the path's own name.
    pub ancestor: Option<usize>,
    pub stop: Stop,
    /// The caller's ticket, which is its request's if it has one.
    pub ticket: Option<Ticket>,
}

/// Gives the caller the path `name`, whose lock is `own`, or renews its hold of it. A call that has
/// been waiting brings its `ticket`.
pub fn acquire<L: Tree>(
    ancestors: &[L],
    own: &L,
    name: &Rc<str>,
    terms: &Terms,
    ticket: Option<Ticket>,
) -> Result<Grant, Hurdle> {
    let request = Stakes::of(own, &terms.holder).request;
    let request = request.filter(|request| request.lane == Lane::ExclusiveQueue);
    let ticket = request.map(|row| row.place).into_iter().chain(ticket).min();
    let hurdle = |ancestor, stop| Hurdle {
        ancestor,
        stop,
        ticket,
    };
    // Whoever is queued at or below a lock of the caller's is waiting for the caller.
    let first_owned = ancestors.iter().position(|it| owns(it, &terms.holder));
    let ticket_at = |depth: usize, lock: &L| {
        let is_nested =
            first_owned.is_some_and(|owned| owned <= depth) || lock.has_intent_of(&terms.holder);
        if is_nested {
            Some(nested(ticket))
        } else {
            ticket
        }
    };

    let verdict = match consider_path(own, terms, ticket_at(ancestors.len(), own)) {
        Ok(Verdict::AlreadyHeld(own)) => {
            let ancestors = Vec::new();
            return Ok(Grant { ancestors, own });
        }
        Ok(Verdict::Admitted(admission, request)) => Ok((admission, request)),
        // What stops the caller is its own stake, and no place in a queue helps with that.
        Err(
            stop @ (Stop::Refused(_)
            | Stop::Blocked(Obstacle {
                wait_for: WaitFor::Transaction | WaitFor::AnyChange,
                ..
            })),
        ) => return Err(hurdle(None, stop)),
        Err(stop) => Err(stop),
    };
    let mut admissions = Vec::new();
    for (depth, lock) in ancestors.iter().enumerate() {
        let admission = admit_below(lock, &terms.holder, ticket_at(depth, lock));
        admissions.push(admission.map_err(|stop| hurdle(Some(depth), stop))?);
    }
    let (admission, request) = verdict.map_err(|stop| hurdle(None, stop))?;

    let mut own = grant::grant(own, terms, admission, request.map(|row| *row));
    let mut plans = Vec::new();
    if let Some(hold) = own.stake_mut() {
        let name = name.clone();
        let number = hold.token;
        hold.path = Some(Rc::new(Path { name, number }));
        let steps = ancestors.iter().zip(admissions);
        plans.extend(steps.map(|(lock, admission)| mark(lock, hold, admission)));
    }
    let ancestors = plans;
    Ok(Grant { ancestors, own })
}

/// The ticket of a holder that asks for a path above or below one that it has. It is ahead of
/// conversions too, since those wait for that holder's paths.
fn nested(ticket: Option<Ticket>) -> Ticket {
    Ticket::MIN / 2 + ticket.unwrap_or(Ticket::MAX / 8)
}

/// Joins the queue for the path, or renews the caller's request or hold. Answers with the request
/// if it is new: [`intent::enqueue`] must then be applied to each ancestor, in the same transaction.
pub fn request(own: &impl Lock, name: &Rc<str>, terms: &Terms) -> Decision<Option<Entry>> {
    let stakes = Stakes::of(own, &terms.holder);
    let (terms, is_plain) = against(stakes.hold.as_ref(), terms);
    let mut plan = request::request(own, &terms)?;
    if is_plain && plan.outcome == Outcome::Refused {
        return Err(Refusal::NotAPath.into());
    }
    let mut added = None;
    if let Some(new) = plan.stake_mut().filter(|new| new.is_request()) {
        new.path = stakes.request.and_then(|old| old.path);
        if new.path.is_none() {
            // A plain request that becomes a path's goes to the back of the queue.
            new.place = own.fresh_token();
            new.since = own.clock().now.wall;
            let name = name.clone();
            let number = new.place;
            new.path = Some(Rc::new(Path { name, number }));
            added = Some(new.clone());
        }
    }
    Ok(plan.map(|()| added))
}

/// The lease of the caller's request, if that is a request for a path.
pub fn requested_lease(lock: &impl Lock, name: &str, caller: &Holder) -> Option<Micros> {
    let request = name
        .contains('/')
        .then(|| Stakes::of(lock, caller).request)??;
    request.path.is_some().then_some(request.lease)
}

fn owns(lock: &impl Lock, holder: &Holder) -> bool {
    (lock.lane(Lane::Exclusive)).any(|row| row.is_hold() && row.holder == *holder)
}

/// The terms on which to ask for a path, given the caller's hold of its name, and whether that is a
/// plain hold. A plain hold has no intents, so it must not be renewed as if it were the path.
fn against(hold: Option<&Entry>, terms: &Terms) -> (Terms, bool) {
    let is_plain = hold.is_some_and(|hold| hold.path.is_none());
    let if_held = if is_plain {
        IfHeld::Refuse
    } else {
        terms.if_held
    };
    let terms = Terms {
        if_held,
        ..terms.clone()
    };
    (terms, is_plain)
}

fn consider_path(lock: &impl Lock, terms: &Terms, ticket: Option<Ticket>) -> Result<Verdict, Stop> {
    let (terms, is_plain) = against(Stakes::of(lock, &terms.holder).hold.as_ref(), terms);
    match consider(lock, &terms, ticket)? {
        Verdict::AlreadyHeld(_) if is_plain => Err(Refusal::NotAPath.into()),
        verdict => Ok(verdict),
    }
}

/// Whether the holder may have a path below this lock.
fn admit_below(
    lock: &impl Lock,
    holder: &Holder,
    ticket: Option<Ticket>,
) -> Result<Admission, Stop> {
    let applicant = Applicant {
        holder,
        mode: Mode::Intent,
        ticket,
    };
    let mut decision = admit_intent(lock, applicant);
    if let Err(Stop::Blocked(obstacle)) = &mut decision {
        obstacle.lets_others_pass = true;
    }
    decision
}

/// Writes the intent for a new hold at one ancestor, and ends what `admission` lists there.
fn mark(lock: &impl Lock, hold: &Entry, admission: Admission) -> Plan<()> {
    let mut changes = Vec::from_iter(admission.discarded.into_iter().map(Change::Discard));
    marker::keep_lock_in_existence(lock, &mut changes);
    for expired in admission.taken_over {
        let row = grant::take_over(lock, &hold.holder, hold.lease, expired, &mut changes);
        changes.extend(row.map(|row| marker::replace_stake(lock, row)));
    }
    changes.push(Change::Insert(intent::of(hold)));
    Plan::new((), Outcome::IntentAdded, changes)
}
