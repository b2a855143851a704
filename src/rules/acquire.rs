//! Taking a lock, or taking it again.

use std::rc::Rc;

use crate::admission::{Applicant, Way, admit, crowd};
use crate::claims::Claims;
use crate::durability::Flush;
use crate::expiry::{Standing, keeper, own_expiry, standing};
use crate::release::refuse_if_guarded;
use crate::renew::{renewal, restamped};
use crate::time::{Clock, Micros};
use crate::{
    Change, Counter, Decision, Entry, Event, Holder, Job, Lane, Lock, Mode, Notes, Obstacle, Plan,
    Refusal, Seat, Stop, Token, loss,
};

/// What to do if the caller has the lock already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfHeld {
    Renew,
    Reenter,
    Refuse,
    Replace,
}

/// The hold that a caller asks for.
#[derive(Clone, Debug)]
pub struct Terms {
    pub holder: Holder,
    pub mode: Mode,
    pub lease: Option<Micros>,
    /// For when neither the call nor the caller's hold or request has a lease.
    pub default_lease: Micros,
    pub if_held: IfHeld,
    /// The connection that is to keep the hold alive.
    pub keeper: Option<i64>,
    /// The call gives a description or metadata.
    pub has_notes: bool,
    pub job: Option<Job>,
}

impl Terms {
    /// An exclusive hold, as `beehive_try_acquire` asks for.
    pub fn exclusive(holder: Holder, lease: Option<Micros>, default_lease: Micros) -> Self {
        Self {
            holder,
            mode: Mode::Exclusive,
            lease,
            default_lease,
            if_held: IfHeld::Renew,
            keeper: None,
            has_notes: false,
            job: None,
        }
    }
}

/// Whether this one settled exclusive hold is reason enough to refuse a try.
pub fn is_plainly_taken(clock: &Clock, hold: &Entry, caller: &Holder) -> bool {
    hold.holder != *caller
        && keeper(clock, hold).is_none()
        && own_expiry(clock, hold) > clock.now.steady
}

/// The token of the caller's hold, or none if it has the lock and is refused for that.
/// A call that has been waiting brings its `ticket`.
pub fn acquire(lock: &impl Lock, terms: &Terms, ticket: Option<i64>) -> Decision<Option<Token>> {
    if terms.job.is_none()
        && let Some(marker) = vacancy(lock)
    {
        let new = new_hold(lock, terms, terms.lease.unwrap_or(terms.default_lease), 0);
        return Ok(granted(new.token, vec![put_in(marker, new)]));
    }
    Ok(match consider(lock, terms, ticket)? {
        Opening::Held(plan) => plan,
        Opening::Clear(way, request) => grant(lock, terms, way, request.map(|row| *row)),
    })
}

/// Whether [`acquire`] would give the caller the lock. It changes nothing.
pub fn rehearse(lock: &impl Lock, terms: &Terms) -> Decision<bool> {
    if vacancy(lock).is_some() {
        return Ok(Plan::answer(true));
    }
    Ok(Plan::answer(match consider(lock, terms, None)? {
        Opening::Held(plan) => plan.answer.is_some(),
        Opening::Clear(..) => true,
    }))
}

/// The commonest case, that nobody has, wants or has lost the lock: its marker, unless it is new.
fn vacancy(lock: &impl Lock) -> Option<Option<Entry>> {
    let marker = match lock.all_rows()?.as_ref() {
        [] => None,
        [row] if row.is_free && row.lane == Lane::Sole && row.is_settled() => Some(row.clone()),
        _ => return None,
    };
    (lock.waiters().is_empty() && lock.clock().quiet_until().is_none()).then_some(marker)
}

enum Opening {
    /// The caller has the lock already.
    Held(Plan<Option<Token>>),
    /// Nothing live is in the way. The caller's request, if it has one, is to become the hold.
    Clear(Way, Option<Box<Entry>>),
}

fn consider(lock: &impl Lock, terms: &Terms, ticket: Option<i64>) -> Result<Opening, Stop> {
    let claims = Claims::of(lock, &terms.holder);
    let request = claims.request.as_ref();
    let request = request.filter(|request| request.lane == terms.mode.queue_lane());
    let applicant = Applicant {
        holder: &terms.holder,
        mode: terms.mode,
        ticket: request.map(|row| row.place).into_iter().chain(ticket).min(),
    };

    if let Some(end) = lock.clock().quiet_until() {
        // The holder does not queue for its own lock.
        let seat = claims.hold.map_or(applicant.seat(), |_| Seat::Watch);
        return Err(Obstacle::until(end, seat).into());
    }
    if !claims.in_flight.is_empty() {
        // A job refuses its own holder too, so there is no turn to wait for.
        let is_job = terms.job.is_some() || claims.in_flight.iter().any(|own| own.job.is_some());
        let seat = if is_job || claims.is_being_taken {
            applicant.seat()
        } else {
            Seat::Turn
        };
        return Err(Obstacle::writer(lock, &claims.in_flight, seat).into());
    }
    if let Some(decision) = (claims.hold.as_ref()).and_then(|hold| again(lock, terms, hold)) {
        return decision.map(Opening::Held);
    }
    Ok(Opening::Clear(
        admit(lock, applicant)?,
        claims.request.map(Box::new),
    ))
}

/// Renews the caller's hold as [`acquire`] would, but takes no new one.
pub fn acquire_if_held(lock: &impl Lock, terms: &Terms) -> Decision<Option<Token>> {
    let hold = Claims::of(lock, &terms.holder).in_turn(lock)?.hold;
    let hold = hold.filter(|_| lock.clock().quiet_until().is_none());
    let decision = hold.and_then(|hold| again(lock, terms, &hold));
    decision.unwrap_or_else(|| Ok(Plan::answer(None)))
}

/// Asking for a lock that the caller has. None if its hold has expired and will not do, so that it
/// has to apply like anyone else.
pub(crate) fn again(
    lock: &impl Lock,
    terms: &Terms,
    hold: &Entry,
) -> Option<Decision<Option<Token>>> {
    let is_refused = terms.if_held == IfHeld::Refuse || hold.job.is_some();
    let is_other_mode = hold.lane != terms.mode.hold_lane();
    if is_refused || is_other_mode {
        return match standing(lock, hold) {
            Standing::Expired => None,
            _ if is_other_mode && terms.job.is_none() => Some(Err(Refusal::OtherMode.into())),
            _ => Some(Ok(Plan::answer(None).counted(Counter::Refusals))),
        };
    }
    Some(match terms.if_held {
        IfHeld::Replace => replace(lock, terms, hold),
        _ => prolong(lock.clock(), terms, hold),
    })
}

fn prolong(clock: &Clock, terms: &Terms, hold: &Entry) -> Decision<Option<Token>> {
    let mut new = restamped(clock, hold, terms.lease);
    new.keeper = terms.keeper.or(new.keeper);
    new.permits = terms.mode.permits().or(new.permits);
    if terms.if_held == IfHeld::Reenter {
        new.levels = hold.levels.checked_add(1).ok_or(Refusal::TooManyLevels)?;
    }
    let mut plan = renewal(clock, hold.clone(), new).map(|_| Some(hold.token));
    if terms.has_notes {
        plan.flush = Flush::Required;
    }
    Ok(plan)
}

fn replace(lock: &impl Lock, terms: &Terms, hold: &Entry) -> Decision<Option<Token>> {
    refuse_if_guarded(lock, hold)?;
    let new = new_hold(lock, terms, terms.lease.unwrap_or(hold.lease), crowd(lock));
    Ok(granted(new.token, vec![put_in(Some(hold.clone()), new)]))
}

fn grant(lock: &impl Lock, terms: &Terms, way: Way, request: Option<Entry>) -> Plan<Option<Token>> {
    let now = lock.clock().now;
    let lease = terms.lease.or(request.as_ref().map(|row| row.lease));
    let mut new = new_hold(lock, terms, lease.unwrap_or(terms.default_lease), way.crowd);
    new.job = terms.job.as_ref().map(|job| {
        let earlier = way.taken_over.iter().filter(|hold| !hold.is_finished());
        let attempts = earlier.filter_map(|hold| Some(hold.job.as_ref()?.attempt));
        Rc::new(Job {
            attempt: attempts.max().unwrap_or(0).saturating_add(1),
            started: now,
            ..job.clone()
        })
    });

    let mut changes = Vec::from_iter(way.discarded.into_iter().map(Change::Discard));
    let mut spare_rows = way.markers;
    for hold in way.taken_over {
        if hold.is_finished() || hold.is_given_up() {
            changes.push(Change::Discard(hold));
            continue;
        }
        if hold.holder != terms.holder {
            changes.push(Change::Insert(loss::notice(&hold, now)));
            changes.push(Change::Log(Event::Takeover, hold.clone()));
        }
        spare_rows.push(hold);
    }
    let losses = lock.losses_of(&terms.holder.node).into_iter();
    let cleared = losses.filter(|loss| loss.holder == terms.holder && loss.is_settled());
    changes.extend(cleared.map(Change::Delete));

    let token = new.token;
    changes.push(match request {
        Some(request) => recycle(request, new, Notes::Kept),
        None => put_in(spare_rows.pop(), new),
    });
    changes.extend(spare_rows.into_iter().map(Change::Delete));
    granted(token, changes)
}

fn granted(token: Token, changes: Vec<Change>) -> Plan<Option<Token>> {
    Plan::new(Some(token), changes, Flush::Required).counted(Counter::Grants)
}

fn new_hold(lock: &impl Lock, terms: &Terms, lease: Micros, crowd: i32) -> Entry {
    let (token, now) = (lock.fresh_token(), lock.clock().now);
    let lane = terms.mode.hold_lane();
    let (place, crowd) = match lane {
        Lane::Sole => (token, 0),
        _ => (-token, crowd.saturating_add(1)),
    };
    Entry {
        lane,
        place,
        holder: terms.holder.clone(),
        token,
        levels: 1,
        permits: terms.mode.permits(),
        crowd,
        lease,
        stamp: now,
        since: now.wall,
        keeper: terms.keeper,
        ..Entry::default()
    }
}

fn put_in(spare_row: Option<Entry>, new: Entry) -> Change {
    match spare_row {
        Some(row) => recycle(row, new, Notes::Fresh),
        None => Change::Insert(new),
    }
}

/// Writes a new hold over a row. Where it can it keeps the row's place, and so its index entry.
fn recycle(old: Entry, mut new: Entry, notes: Notes) -> Change {
    if old.lane == Lane::Sole && new.lane == Lane::Sole {
        new.place = old.place;
    }
    Change::Update { old, new, notes }
}
