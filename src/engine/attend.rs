//! One call for a whole node: it renews all that the node has, takes each lock whose turn has come,
//! and waits until the node's holds differ from those that the caller knows of.
//!
//! The answer is that difference, read from the rows. So nothing is stored for it, and a reply that
//! is lost is given again by the next call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use beehive_rules::leases::terms::Terms;
use beehive_rules::leases::{guard, renew, request};
use beehive_rules::liveness::recall;
use beehive_rules::queue::pace;
use beehive_rules::time::{MILLISECOND, NEVER, SECOND};
use beehive_rules::{
    Decision, Entry, Holder, Kind, Lock, Micros, Obstacle, Plan, Stop, Token, TokenCheck, WaitFor,
};

use super::decide::Stopped;
use super::evict::{self, Evicted};
use super::nodes::{self, Losses};
use super::wait::{Look, Wait};
use super::{Call, Patience, Rules};
use crate::board::{self, Bell, MOST_BELLS, Target};
use crate::error::Result;
use crate::pg::scan::View;
use crate::pg::server_setting;
use crate::store::{Named, StoredLock};

/// The time until the next call of a node that has no hold and no request.
const IDLE_INTERVAL: Micros = 10 * SECOND;
/// How soon to look again at a hold that another of the node's connections is changing.
const UNSETTLED_RECHECK: Micros = 10 * MILLISECOND;
/// The longest time between two calls of a node that runs a job, which may be cancelled.
const JOB_INTERVAL: Micros = SECOND;
/// How long a renewal by name waits for such a connection, before its hold counts as lost.
const OWN_WRITE_PATIENCE: Micros = 250 * MILLISECOND;

#[derive(Default)]
pub struct News {
    /// The holds that the caller does not know of. Each has been granted or renewed by this call.
    pub gained: Vec<Named>,
    /// The tokens that the caller knows of, and that this call has not renewed.
    pub lost: Vec<Token>,
    /// Why those of them that have been recalled were.
    pub reasons: BTreeMap<Token, Rc<str>>,
    pub requests: usize,
    /// How soon the next call is due, for a caller that does not wait in it.
    pub next_in: Micros,
}

struct Attendance<'a> {
    node: &'a Holder,
    known: &'a BTreeSet<Token>,
    /// When the node was renewed, on the steady clock.
    renewed: Micros,
    /// The server is in the pause after a promotion, so each hold is renewed by its name.
    is_paused: bool,
    may_sleep: bool,
    /// What the call has last published.
    bells: Vec<Bell>,
    news: News,
}

/// A request whose turn has not come.
struct Queued {
    bell: Bell,
    /// When the obstacle may go with no wake-up, on the steady clock.
    until: Micros,
    pace: Micros,
}

/// `known` are the tokens of the holds that the caller knows of.
pub fn attend(
    call: &mut Call,
    node: &Holder,
    known: &BTreeSet<Token>,
    patience: Patience,
) -> Result<News> {
    // A call that the server cancels would confirm nothing.
    let patience = patience.at_most(server_setting::shortest_timeout() / 2);
    call.store();
    let clock = board::get().clock();
    let mut attendance = Attendance {
        node,
        known,
        renewed: clock.now.steady,
        is_paused: clock.quiet_until().is_some(),
        may_sleep: patience != Patience::Try,
        bells: Vec::new(),
        news: News::default(),
    };
    let lost_in_pause = if attendance.is_paused {
        attendance.renew_by_name(call)?
    } else {
        nodes::beat(call, node, Losses::ByTokens)?;
        Vec::new()
    };
    attendance.may_sleep &= lost_in_pause.is_empty();

    let wait = Wait::new(Target::Node, &node.node, node, patience);
    let until = |moment| Obstacle::until(moment, WaitFor::AnyChange);
    if attendance.may_sleep {
        wait.publish(&node.node, &until(NEVER));
    }
    wait.until(call, |call| {
        let next_look = attendance.update(call)?;
        Ok(next_look.map_or(Look::Done(()), |moment| {
            Look::Blocked(&node.node, until(moment))
        }))
    })?;
    let mut news = attendance.news;
    news.lost = Vec::from_iter(BTreeSet::from_iter(
        news.lost.into_iter().chain(lost_in_pause),
    ));
    if !news.lost.is_empty() {
        let clock = board::get().clock();
        let notices = call.store().losses_of(&node.node).map(|(_, row)| row);
        let is_told = |row: &Entry| {
            row.holder.role == node.role && news.lost.binary_search(&row.token).is_ok()
        };
        let reasons = notices
            .filter(is_told)
            .filter_map(|row| Some((row.token, recall::reason(&clock, &row)?)));
        news.reasons = reasons.collect();
    }
    Ok(news)
}

impl Attendance<'_> {
    /// The node's holds that have one of these tokens, or lately had.
    fn holds_among(&self, call: &Call, tokens: &BTreeSet<Token>) -> BTreeMap<Token, Named> {
        let stakes = nodes::stakes(call, self.node, View::Recent);
        let holds = stakes.filter(|(_, row)| row.is_hold() && tokens.contains(&row.token));
        holds.map(|named| (named.1.token, named)).collect()
    }

    /// Answers with the known holds that cannot carry on.
    fn renew_by_name(&self, call: &mut Call) -> Result<Vec<Token>> {
        let mut lost = self.known.clone();
        for (token, (name, hold)) in self.holds_among(call, self.known) {
            let rule =
                |lock: &StoredLock, _| unless_refused(renew::carry_on(lock, &hold.holder, token));
            let patience = Patience::of(Some(OWN_WRITE_PATIENCE));
            let waited = call.decide_by(&name, &hold.holder, patience, Rules::new(&rule))?;
            if matches!(waited.answer, Ok(Some(_))) {
                lost.remove(&token);
            }
        }
        Ok(Vec::from_iter(lost))
    }

    /// Brings the news up to date. Answers when to look again, or none if the call is to return.
    fn update(&mut self, call: &mut Call) -> Result<Option<Micros>> {
        let mut stakes = Vec::from_iter(nodes::stakes(call, self.node, View::Dirty));
        let clock = board::get().clock();
        let now = clock.now.steady;
        let timeouts = stakes.iter().filter_map(|(_, row)| recall::timeout(row));
        let timeouts = timeouts.map(|at| clock.steady(at)).filter(|at| *at > now);
        let next_timeout = timeouts.min().unwrap_or(NEVER);
        let has_job = stakes.iter().any(|(_, row)| row.job.is_some());
        let lease = stakes.iter().map(|(_, row)| row.lease).min();
        let due = self.renewed + lease.map_or(IDLE_INTERVAL, |lease| lease / 4);
        let is_changing = stakes.iter().any(|(_, row)| !row.is_settled());
        let tickets = stakes.iter().filter(|(_, row)| row.is_request());
        self.news.requests = BTreeSet::from_iter(tickets.map(|(_, row)| row.place)).len();

        stakes.retain(|(_, row)| row.is_settled());
        let (holds, requests): (Vec<_>, _) = stakes.into_iter().partition(|(_, row)| row.is_hold());
        let holders = HashSet::from_iter(holds.iter().map(|(_, hold)| hold.holder.clone()));
        self.compare(call, holds);
        let mut queued = self.take_turns(call, requests, &holders)?;

        queued.sort_by_key(|it| it.pace);
        let unsettled = if is_changing {
            UNSETTLED_RECHECK
        } else {
            NEVER
        };
        let pace_of = |position: usize| queued.get(position).map_or(NEVER, |it| it.pace);
        self.news.next_in = (due - now).min(pace_of(0)).min(unsettled).max(0);
        if has_job {
            self.news.next_in = self.news.next_in.min(JOB_INTERVAL);
        }
        if !self.may_sleep
            || now >= due
            || !self.news.gained.is_empty()
            || !self.news.lost.is_empty()
        {
            return Ok(None);
        }
        // The requests that the board has no room for are looked at by their pace.
        let mut bells = Vec::from_iter(queued.iter().take(MOST_BELLS).map(|it| it.bell));
        bells.sort();
        board::get().set_bells(&bells);
        // A transaction that ended before a bell was on the board has woken nobody.
        let unwoken = if bells == self.bells {
            pace_of(MOST_BELLS)
        } else {
            0
        };
        self.bells = bells;
        let expiries = queued.iter().map(|it| it.until).chain([next_timeout]);
        Ok(Some(
            expiries.fold(due.min(now.saturating_add(unwoken)), Micros::min),
        ))
    }

    /// Finds what differs between the node's settled `holds` and those that the caller knows of.
    fn compare(&mut self, call: &Call, holds: Vec<Named>) {
        let mut doubtful = self.known.clone();
        // Heartbeats do not renew a hold that has been waived.
        let losses = call.store().losses_of(&self.node.node);
        let losses = losses.filter(|(_, row)| row.kind != Kind::RecallNotice);
        let clock = board::get().clock();
        let waived = HashSet::<_>::from_iter(losses.map(|(_, row)| row.token));
        for (name, hold) in holds {
            if self.known.contains(&hold.token) {
                if hold.keeper.is_none()
                    && !waived.contains(&hold.token)
                    && !recall::is_recalled(&clock, &hold)
                {
                    doubtful.remove(&hold.token);
                }
            // In the pause, it may be a hold whose release this server has missed.
            } else if !self.is_paused {
                let renewed = renew_now(call, &name, &hold);
                self.news.gained.extend(renewed.map(|_| (name, hold)));
            }
        }
        if !doubtful.is_empty() {
            for (token, (name, hold)) in self.holds_among(call, &doubtful) {
                if call.with_lock(&name, |lock| guard::is_not_lost(lock, &hold.holder, token)) {
                    doubtful.remove(&token);
                }
            }
        }
        self.news.lost = Vec::from_iter(doubtful);
    }

    /// Takes each lock whose turn has come, and answers with the requests that are next. `holders`
    /// are those of the node's that have a hold.
    fn take_turns(
        &mut self,
        call: &mut Call,
        mut requests: Vec<Named>,
        holders: &HashSet<Holder>,
    ) -> Result<Vec<Queued>> {
        requests.sort_by_key(|(_, row)| row.place);
        let mut blocked = HashSet::new();
        let mut next = Vec::new();
        for (name, request) in requests {
            // The holder of a related path goes ahead of the queue.
            let may_pass = request.path.is_some() && holders.contains(&request.holder);
            if blocked.contains(&name) && !may_pass {
                continue;
            }
            let Some(queued) = self.take_turn(call, &name, &request)? else {
                continue;
            };
            // At an ancestor, only other paths pass. At its own lock, lighter requests do.
            if request.path.is_some() || !queued.bell.lets_others_pass {
                blocked.insert(name);
            }
            next.push(queued);
        }
        Ok(next)
    }

    fn take_turn(
        &mut self,
        call: &mut Call,
        name: &Rc<str>,
        request: &Entry,
    ) -> Result<Option<Queued>> {
        let holder = &request.holder;
        let wait = Wait::new(Target::Lock, name, holder, Patience::Try);
        let attempt = |call: &Call| match request.path {
            Some(_) => {
                let terms = Terms::exclusive(holder.clone(), None, request.lease);
                call.attempt_path(&wait, name, &terms, true)
            }
            None => call.with_lock(name, |lock| {
                match unless_refused(request::take_up(lock, holder, board::get().connection())) {
                    Ok(plan) => Ok(call.apply(lock, holder, plan.map(Option::flatten))),
                    Err(stop) => Err(Stopped { at: name, stop }),
                }
            }),
        };
        let clear = |lock: &StoredLock, rows| {
            Ok(unless_refused(request::clear(lock, holder, rows))?.map(drop))
        };
        loop {
            let (at, obstacle) = match call.look(&wait, &attempt, Some(&clear))? {
                Look::Blocked(at, obstacle) => (at, obstacle),
                Look::Done(token) => {
                    self.news.requests -= 1;
                    if let Some(token) = token {
                        board::get().remove_bell_quietly(board::key_of(name));
                        self.news.gained.push((
                            name.clone(),
                            Entry {
                                token,
                                ..request.clone()
                            },
                        ));
                    }
                    return Ok(None);
                }
            };
            if let Evicted::NoneFor(time) = evict::stalled(call, at, holder, &obstacle) {
                let (now, pace) =
                    call.with_lock(name, |lock| (lock.clock().now, pace::of(lock, request)));
                let until = obstacle.until.min(now.steady.saturating_add(time));
                return Ok(Some(Queued {
                    bell: Bell::of(board::key_of(at), request.place, &obstacle),
                    until,
                    pace: pace.min(until - now.steady),
                }));
            }
        }
    }
}

/// Renews a hold that the caller is about to learn of, unless that would have to wait. The commit
/// then waits for whatever the grant has to reach, as that of a repeated try would.
fn renew_now(call: &Call, name: &str, hold: &Entry) -> Option<Micros> {
    call.with_lock(name, |lock| {
        let plan = renew::renew(lock, &hold.holder, None, TokenCheck::Is(Some(hold.token)));
        call.apply(lock, &hold.holder, plan.ok()?)
    })
}

/// A refusal means here that the hold or the request has just gone, which is no error.
fn unless_refused<T>(decision: Decision<T>) -> Decision<Option<T>> {
    match decision {
        Ok(plan) => Ok(plan.map(Some)),
        Err(Stop::Refused(_)) => Ok(Plan::answer(None)),
        Err(stop) => Err(stop),
    }
}
