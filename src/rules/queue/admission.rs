//! Whether a caller may be granted a new hold: who conflicts with it, and what a grant has to end.

use std::collections::{HashMap, VecDeque};
use std::iter;

use crate::liveness::{Liveness, blocking, expiry};
use crate::queue::{self, Contender, limit};
use crate::time::{Micros, NEVER};
use crate::{
    Applicant, BATCH_ROWS, Below, BlockingTransaction, Entry, Holder, Kind, Lane, Lock, Mode,
    Obstacle, Stop, Takeover,
};

/// After this many shared holds that are not live, the queue is read before the remaining holds.
const DEAD_SHARERS_BEFORE_QUEUE: usize = 16;

impl Applicant<'_> {
    /// Whether a live `rival` only uses up some of the applicant's permits, and does not block it
    /// outright.
    pub(crate) fn can_share_with(&self, rival: &Entry) -> bool {
        self.mode.permits().is_some()
            && rival.mode() != Mode::Exclusive
            && !(rival.is_hold() && rival.holder.is_named_like(self.holder))
    }

    /// How many may share the lock. A rival ahead in the queue lowers that to its own permits, or
    /// later callers with more permits could keep it waiting for ever.
    pub(crate) fn limit_behind(&self, rival: &Entry) -> usize {
        let theirs = rival.permits.filter(|_| rival.is_request());
        let permits = self.mode.permits().into_iter().chain(theirs).min();
        permits.map_or(1, |permits| permits.unsigned_abs() as usize)
    }

    fn permits(&self) -> usize {
        self.mode.permits().unwrap_or(1).unsigned_abs() as usize
    }

    pub(crate) fn weight(&self) -> usize {
        self.mode.weight().unsigned_abs() as usize
    }
}

/// Which shared holds are read as rivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharers {
    All,
    /// All but the applicant's own, which it is converting.
    Others,
    /// Only a hold under the applicant's own node and thread, which have one hold at most.
    Namesake,
}

/// The applicant's *rivals*: the holds and the earlier members of the queue that may conflict with
/// it, live or not.
///
/// They are read lazily, the likeliest reason for a refusal first: blocked calls, the exclusive
/// hold, the newest shared holds, requests, and the other shared holds. So a refusal seldom has to
/// walk over the expired rows that dead clients have left.
pub(crate) fn rivals(
    lock: &impl Lock,
    applicant: Applicant,
    sharers: Sharers,
) -> impl Iterator<Item = Contender> {
    // A plain shared caller need not let another go first: neither can keep the other waiting.
    let concerns = move |lane: Lane| match lane {
        Lane::ExclusiveQueue => true,
        Lane::IntentQueue => applicant.mode == Mode::Exclusive,
        _ if applicant.mode == Mode::Intent => false,
        _ => lane != Lane::SharedQueue || !applicant.mode.is_unlimited(),
    };
    let is_another = move |member: &Contender| member.stake.holder != *applicant.holder;
    let rival = |row| Contender::of_row(lock, row);

    let waiters = queue::waiters_ahead(lock, applicant.ticket)
        .filter(move |waiter| concerns(waiter.stake.lane) && is_another(waiter))
        .filter_map(|waiter| limit::in_queue(lock, waiter));
    // A holder's own lock does not keep it from the paths below that lock.
    let exclusive = (lock.lanes([Lane::Exclusive]))
        .filter(move |row| applicant.mode != Mode::Intent || row.holder != *applicant.holder)
        .map(rival);
    let mut shared = (lock.lanes((sharers != Sharers::Namesake).then_some(Lane::Shared)))
        .filter(move |row| sharers == Sharers::All || row.holder != *applicant.holder)
        .map(rival)
        .fuse();
    let mut requests = (Lane::QUEUE.into_iter().filter(move |lane| concerns(*lane)))
        .flat_map(move |lane| queue::requests_ahead(lock, lane, applicant.ticket))
        .filter(is_another)
        .filter_map(|request| limit::in_queue(lock, request))
        .fuse();
    let is_sharing = sharers == Sharers::Namesake && applicant.mode != Mode::Intent;
    let namesake = is_sharing.then_some(applicant.holder);
    let namesake = (namesake.into_iter())
        .flat_map(|holder| lock.stakes_of(holder))
        .filter(|stake| stake.lane == Lane::Shared);

    let mut dead_sharers = 0;
    let shared_and_requests = iter::from_fn(move || {
        if dead_sharers < DEAD_SHARERS_BEFORE_QUEUE
            && let Some(hold) = shared.next()
        {
            dead_sharers += usize::from(!hold.counts_as_live());
            return Some(hold);
        }
        requests.next().or_else(|| shared.next())
    });
    (waiters.chain(exclusive).chain(shared_and_requests)).chain(namesake.map(rival))
}

/// Permission to grant the applicant a hold, with the rows that the same plan has to end.
#[derive(Debug, Default)]
pub(crate) struct Admission {
    /// Expired holds.
    pub taken_over: Vec<Entry>,
    /// Expired requests, and rows that stand for nothing any more.
    pub discarded: Vec<Entry>,
    /// The lock's markers, which a held lock does not need.
    pub markers: Vec<Entry>,
    /// The shared holds that stay use at most this many permits.
    pub max_sharers: i32,
}

/// An upper bound on the permits that the lock's shared holds use, whichever open transactions
/// commit. A new hold always goes to the front of the lane, so the first committed one has counted
/// all that are behind it.
pub(crate) fn max_sharers(lock: &impl Lock) -> i32 {
    let mut uncommitted = 0;
    for row in lock.lane(Lane::Shared) {
        if !row.is_being_inserted() {
            return row.max_sharers.saturating_add(uncommitted);
        }
        uncommitted = row.weight().saturating_add(uncommitted);
    }
    uncommitted
}

/// `lease` is the applicant's.
pub(crate) fn admit(
    lock: &impl Lock,
    applicant: Applicant,
    lease: Micros,
) -> Result<Admission, Stop> {
    let admission = limit::under_limit(lock, applicant, |it| admit_by_mode(lock, it));
    with_paths_below(lock, applicant, lease, admission)
}

/// [`admit`] for an exclusive applicant that has a shared hold.
pub(crate) fn admit_conversion(
    lock: &impl Lock,
    applicant: Applicant,
    lease: Micros,
) -> Result<Admission, Stop> {
    let admission = Survey::of(lock, applicant, Sharers::Others)?.conclude(lock, applicant);
    with_paths_below(lock, applicant, lease, admission)
}

fn with_paths_below(
    lock: &impl Lock,
    applicant: Applicant,
    lease: Micros,
    admission: Result<Admission, Stop>,
) -> Result<Admission, Stop> {
    if applicant.mode != Mode::Exclusive || matches!(admission, Err(Stop::Blocked(_))) {
        return admission;
    }
    match lock.paths_below(applicant) {
        Below::Live(obstacle) => Err(obstacle.into()),
        // The grant must follow the takeover at once, so the lock's own rows are cleared before it.
        Below::Expired if admission.is_ok() => Err(Stop::ExpiredPaths(Box::new(Takeover {
            taker: applicant.holder.clone(),
            lease,
            ticket: applicant.ticket,
        }))),
        Below::Expired | Below::None => admission,
    }
}

/// [`admit`] for an intent. It never answers [`Stop::TooManyRows`]: only expired requests can
/// exceed a batch here, and those beyond the batch may stay.
pub(crate) fn admit_intent(lock: &impl Lock, applicant: Applicant) -> Result<Admission, Stop> {
    let mut survey = Survey::of(lock, applicant, Sharers::Namesake)?;
    survey.to_end = Default::default();
    survey.conclude(lock, applicant)
}

fn admit_by_mode(lock: &impl Lock, applicant: Applicant) -> Result<Admission, Stop> {
    if applicant.mode != Mode::Exclusive {
        // A semaphore's holders are counted one by one only when it may be full.
        let max_sharers = max_sharers(lock);
        let needed = max_sharers.unsigned_abs() as usize + applicant.weight();
        let fits = |room| applicant.mode.is_unlimited() || room >= needed;
        if fits(applicant.permits()) {
            let mut survey = Survey::of(lock, applicant, Sharers::Namesake)?;
            if fits(survey.room()) {
                survey.admission.max_sharers = max_sharers;
                return survey.conclude(lock, applicant);
            }
        }
    }
    Survey::of(lock, applicant, Sharers::All)?.conclude(lock, applicant)
}

/// One pass over an applicant's rivals, in bounded memory.
#[derive(Default)]
struct Survey {
    /// Complete only if no more than [`BATCH_ROWS`] rows have to be ended.
    admission: Admission,
    /// How many rows have to be ended in each of [`Lane::STAKES`].
    to_end: [usize; Lane::STAKES.len()],
    /// How many permits may be in use, the applicant's included.
    limit: usize,
    /// How many permits live rivals use up.
    live_sharers: usize,
    /// The weights already counted for rivals that may be read again: as another tuple, or as
    /// both waiter and row.
    counted: HashMap<Holder, usize>,
    /// How many permits expired holds use up, and the oldest of those holds.
    expired_sharers: usize,
    oldest_expired_sharers: VecDeque<Entry>,
}

impl Survey {
    fn of(lock: &impl Lock, applicant: Applicant, sharers: Sharers) -> Result<Self, Obstacle> {
        let mut obstacle = Obstacle::until(NEVER, applicant.wait_for_grant());
        let mut survey = Self {
            limit: applicant.permits(),
            ..Self::default()
        };
        for rival in rivals(lock, applicant, sharers) {
            if rival.counts_as_live() {
                add_to(&mut obstacle, lock, &rival);
                let has_room = survey.count_live(applicant, rival);
                if !has_room {
                    return Err(obstacle);
                }
            } else if rival.stake.is_settled() {
                survey.note_dead(applicant, rival);
            }
        }
        survey.take_over_permits(applicant);
        Ok(survey)
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.live_sharers)
    }

    /// Answers whether the applicant still has room.
    fn count_live(&mut self, applicant: Applicant, rival: Contender) -> bool {
        if !applicant.can_share_with(&rival.stake) {
            return false;
        }
        self.limit = self.limit.min(applicant.limit_behind(&rival.stake));
        let counted = self.counted.get(&rival.stake.holder).copied().unwrap_or(0);
        let weight = weight_of(&rival.stake);
        if weight > counted {
            self.live_sharers += weight - counted;
            // Once the set is full, a holder may be counted twice, which errs towards refusing.
            let may_recur = !rival.stake.is_settled() && self.counted.len() < BATCH_ROWS;
            if may_recur || rival.pid.is_some() {
                self.counted.insert(rival.stake.holder, weight);
            }
        }
        self.room() >= applicant.weight()
    }

    fn note_dead(&mut self, applicant: Applicant, rival: Contender) {
        let row = rival.stake;
        let is_expired_hold = rival.liveness == Liveness::Expired && row.is_hold();
        if is_expired_hold && applicant.can_share_with(&row) {
            self.expired_sharers += weight_of(&row);
            if self.oldest_expired_sharers.len() == BATCH_ROWS {
                self.oldest_expired_sharers.pop_front();
            }
            return self.oldest_expired_sharers.push_back(row);
        }
        self.to_end[row.lane as usize] += 1;
        if self.is_too_large() {
            return;
        }
        match row.kind {
            Kind::Marker => self.admission.markers.push(row),
            _ if is_expired_hold => self.admission.taken_over.push(row),
            _ => self.admission.discarded.push(row),
        }
    }

    /// Expired permits are taken over only as far as the applicant needs, the oldest first.
    fn take_over_permits(&mut self, applicant: Applicant) {
        let spare = (applicant.permits()).saturating_sub(self.live_sharers + applicant.weight());
        while self.expired_sharers > spare {
            self.to_end[Lane::Shared as usize] += 1;
            let Some(hold) = self.oldest_expired_sharers.pop_back() else {
                // That was a whole batch, and more are needed.
                return;
            };
            self.expired_sharers -= weight_of(&hold);
            self.admission.taken_over.push(hold);
        }
        self.admission.max_sharers = (self.live_sharers + self.expired_sharers) as i32;
    }

    fn is_too_large(&self) -> bool {
        self.to_end.iter().sum::<usize>() > BATCH_ROWS
    }

    fn conclude(self, lock: &impl Lock, applicant: Applicant) -> Result<Admission, Stop> {
        if self.is_too_large() {
            let fullest = (Lane::STAKES.into_iter()).max_by_key(|lane| self.to_end[*lane as usize]);
            return Err(Stop::TooManyRows(fullest.unwrap_or_default()));
        }
        let admission = self.admission;
        let mut ended = admission.taken_over.iter().chain(&admission.discarded);
        if ended.any(|stake| stake.is_hold() && lock.is_guarded(stake.token)) {
            return Err(Obstacle::guarded_commit(applicant.wait_for_grant()).into());
        }
        Ok(admission)
    }
}

pub(crate) fn weight_of(stake: &Entry) -> usize {
    stake.weight().unsigned_abs() as usize
}

/// Records when, or with the end of which transaction, a live rival may go.
pub(crate) fn add_to(obstacle: &mut Obstacle, lock: &impl Lock, rival: &Contender) {
    let stake = &rival.stake;
    match rival.liveness {
        Liveness::Live(until) => match expiry::keepers_deadline(lock.clock(), stake) {
            Some(deadline) if deadline <= lock.clock().now.steady => {
                obstacle.overstayed = Some(Box::new(stake.clone()));
            }
            deadline => obstacle.until = obstacle.until.min(deadline.unwrap_or(until)),
        },
        // The stake has expired, unless its node's uncommitted heartbeat commits.
        Liveness::Undecided(xid) if stake.is_settled() => {
            obstacle.add(BlockingTransaction::acting_for(xid, stake));
        }
        _ => {
            if let Some(blocking) = blocking::changing_stake(lock, stake) {
                obstacle.add(blocking);
            }
        }
    }
}
