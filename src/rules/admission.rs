//! Who is ahead of a caller, and whether it may have the lock all the same.

use std::collections::HashSet;

use crate::expiry::{Standing, standing};
use crate::time::NEVER;
use crate::{Entry, Holder, Lane, Lock, Mode, Obstacle, Pid, Seat, Writer};

/// A caller that wants a new hold.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    pub holder: &'a Holder,
    pub mode: Mode,
    /// Its place in the queue. Without one, it comes after everyone.
    pub ticket: Option<i64>,
}

impl Applicant<'_> {
    pub(crate) fn seat(&self) -> Seat {
        Seat::Queue {
            mode: self.mode,
            ticket: self.ticket,
        }
    }

    /// Whether there may be room for both, if `rival` is a live claim.
    pub(crate) fn can_share_with(&self, rival: &Entry) -> bool {
        self.mode.permits().is_some()
            && rival.mode() != Mode::Exclusive
            && !(rival.is_hold() && rival.holder.is_named_like(self.holder))
    }

    /// How many may share the lock, given a rival whose place in the queue must keep its worth.
    pub(crate) fn limit_behind(&self, rival: &Entry) -> usize {
        let theirs = rival.permits.filter(|_| rival.is_request());
        let permits = self.mode.permits().into_iter().chain(theirs).min();
        permits.map_or(1, |permits| permits.unsigned_abs() as usize)
    }
}

/// A hold, or a place in the queue, that may be in the applicant's way.
pub(crate) struct Rival {
    pub claim: Entry,
    pub standing: Standing,
    /// The blocked call that has this place.
    pub waiter: Option<Pid>,
}

/// The applicant's rivals, read as they are asked for. The queue comes first, and the newest
/// shared holds before the older, so that the first is nearly always enough to refuse.
pub(crate) fn rivals(
    lock: &impl Lock,
    applicant: Applicant,
    with_sharers: bool,
) -> impl Iterator<Item = Rival> {
    let concerns = move |lane: &Lane| match lane {
        Lane::Shared => with_sharers,
        // A plain shared caller has only to let those go first whom it could starve.
        Lane::WantsShared => applicant.mode != Mode::Shared,
        _ => true,
    };
    let is_ahead = move |ticket| applicant.ticket.is_none_or(|own| ticket < own);

    let waiters = (lock.waiters().iter())
        .filter(move |waiter| is_ahead(waiter.ticket) && waiter.holder != *applicant.holder)
        .filter(move |waiter| concerns(&waiter.mode.queue_lane()))
        .map(|waiter| Rival {
            claim: Entry {
                lane: waiter.mode.queue_lane(),
                place: waiter.ticket,
                holder: waiter.holder.clone(),
                permits: waiter.mode.permits(),
                ..Entry::default()
            },
            standing: Standing::Live(NEVER),
            waiter: Some(waiter.pid),
        });
    let is_awaited = |ticket| lock.waiters().iter().any(|waiter| waiter.ticket == ticket);
    let requests = (Lane::QUEUE.into_iter().filter(concerns))
        .flat_map(move |lane| lock.lane(lane).take_while(move |row| is_ahead(row.place)))
        .filter(move |row| row.holder != *applicant.holder && !is_awaited(row.place));
    let holds = lock.lanes(Lane::HOLDS.into_iter().filter(concerns));
    // A node and thread have one hold at most, whatever the role.
    let namesakes = (!with_sharers).then_some(applicant.holder);
    let namesakes = (namesakes.into_iter())
        .flat_map(|holder| lock.claims_of(holder))
        .filter(|claim| claim.lane == Lane::Shared);

    waiters.chain(requests.chain(holds).chain(namesakes).map(|claim| Rival {
        standing: standing(lock, &claim),
        claim,
        waiter: None,
    }))
}

/// What has to go for the applicant to have its hold.
#[derive(Debug, Default)]
pub(crate) struct Way {
    /// Expired holds.
    pub taken_over: Vec<Entry>,
    /// Expired requests, and rows that claim nothing any more.
    pub discarded: Vec<Entry>,
    /// The markers of the free lock.
    pub markers: Vec<Entry>,
    /// At most this many shared holds stay.
    pub crowd: i32,
    /// How many more could share the lock, beside the rivals that were looked at.
    room: usize,
}

/// At most this many shared holds have a row, whichever open transactions commit. Holds are added
/// only at the front of their lane, so the first committed one has counted all behind it.
pub(crate) fn crowd(lock: &impl Lock) -> i32 {
    let mut pending = 0;
    for row in lock.lane(Lane::Shared) {
        if !row.is_pending() {
            return row.crowd.saturating_add(pending);
        }
        pending += 1;
    }
    pending
}

pub(crate) fn admit(lock: &impl Lock, applicant: Applicant) -> Result<Way, Obstacle> {
    if applicant.mode != Mode::Exclusive {
        // A semaphore's holders are counted only when it may be full.
        let (way, crowd) = (survey(lock, applicant, false)?, crowd(lock));
        if applicant.mode == Mode::Shared || way.room > crowd.unsigned_abs() as usize {
            return Ok(Way { crowd, ..way });
        }
    }
    survey(lock, applicant, true)
}

fn survey(lock: &impl Lock, applicant: Applicant, with_sharers: bool) -> Result<Way, Obstacle> {
    let mut way = Way::default();
    let mut obstacle = Obstacle::until(NEVER, applicant.seat());
    let permits = applicant.mode.permits().unwrap_or(1).unsigned_abs() as usize;
    let mut limit = permits;
    let (mut sharers, mut lapsed_sharers) = (HashSet::new(), Vec::new());

    for rival in rivals(lock, applicant, with_sharers) {
        let claim = rival.claim;
        match rival.standing {
            Standing::Gone if !claim.is_settled() => {}
            Standing::Gone if claim.is_free && claim.lane == Lane::Sole => way.markers.push(claim),
            Standing::Gone => way.discarded.push(claim),
            Standing::Expired if !claim.is_hold() => way.discarded.push(claim),
            Standing::Expired if applicant.can_share_with(&claim) => lapsed_sharers.push(claim),
            Standing::Expired => way.taken_over.push(claim),
            Standing::Live(_) | Standing::Undecided(_) => {
                add_to(&mut obstacle, lock, &claim, rival.standing);
                if !applicant.can_share_with(&claim) {
                    return Err(obstacle);
                }
                limit = limit.min(applicant.limit_behind(&claim));
                sharers.insert(claim.holder);
                if sharers.len() >= limit {
                    return Err(obstacle);
                }
            }
        }
    }

    // Expired permits are taken only as far as they are needed, the oldest first.
    let spared = lapsed_sharers.len().min(permits - sharers.len() - 1);
    way.taken_over
        .extend(lapsed_sharers.into_iter().skip(spared));
    (way.crowd, way.room) = ((sharers.len() + spared) as i32, limit - sharers.len());

    let mut ended = way.taken_over.iter().chain(&way.discarded);
    if ended.any(|claim| claim.is_hold() && lock.is_guarded(claim.token)) {
        return Err(Obstacle::guarded(applicant.seat()));
    }
    Ok(way)
}

fn add_to(obstacle: &mut Obstacle, lock: &impl Lock, claim: &Entry, standing: Standing) {
    match standing {
        Standing::Live(until) => obstacle.until = obstacle.until.min(until),
        Standing::Undecided(xid) if claim.is_settled() => {
            obstacle.writers.push(Writer::of(xid, claim));
        }
        _ => {
            let mut versions = lock.claims_of(&claim.holder);
            versions.retain(|version| version.holder == claim.holder);
            // Its transaction may have ended since it was read.
            versions.push(claim.clone());
            obstacle.writers.extend(Writer::changing(lock, &versions));
        }
    }
}
