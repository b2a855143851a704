//! Connections that call the rules at random, and what each holder is entitled to believe.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::table::{Table, View};
use crate::acquire::{self, IfHeld, Terms};
use crate::cleanup::{self, Policy};
use crate::time::{NEVER, SECOND};
use crate::{
    Decision, Holder, Lane, Lock, Micros, Mode, Outcome, Stop, Token, TokenCheck, WaitFor, Waiter,
    Xid,
};
use crate::{guard, heartbeat, loss, release, renew, request};

/// What a holder has been told, and has not given up.
#[derive(Clone, Copy, Debug)]
pub struct Belief {
    pub token: Token,
    pub mode: Mode,
    pub lease: Micros,
    pub until: Micros,
    pub keeper: Option<i64>,
}

pub struct Connection {
    pub holder: Holder,
    id: i64,
    xid: Xid,
    /// What the holder will believe if the open transaction commits.
    pending: Option<Option<Belief>>,
    heartbeat: Option<Micros>,
    /// The call that is blocked.
    pub waiting: Option<Terms>,
    /// The token of a guarded commit that is under way.
    committing: Option<Token>,
}

/// How often the things that the checks are about have happened.
#[derive(Debug, Default)]
pub struct Tally {
    pub grants: usize,
    pub served: usize,
    pub losses: usize,
    pub guarded_commits: usize,
}

pub struct World {
    pub table: Table,
    pub connections: Vec<Connection>,
    pub beliefs: BTreeMap<Holder, Belief>,
    pub tally: Tally,
    pub rng: Rng,
    last_token: Token,
}

impl World {
    /// Six connections: two of one holder, and one of another role under the same node.
    pub fn new(seed: u64) -> Self {
        let mut table = Table::default();
        (table.clock.now.run, table.clock.grace) = (1, 600 * SECOND);
        let connect = |(node, role): (&str, u32)| Connection {
            holder: Holder {
                node: node.into(),
                role,
                ..Holder::default()
            },
            id: table.next_number(),
            xid: table.next_number() as Xid,
            pending: None,
            heartbeat: None,
            waiting: None,
            committing: None,
        };
        let holders = [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("c", 1), ("d", 1)];
        let connections = Vec::from(holders.map(connect));
        table.connections = connections.iter().map(|connection| connection.id).collect();
        Self {
            table,
            connections,
            beliefs: BTreeMap::new(),
            tally: Tally::default(),
            rng: Rng::with_seed(seed),
            last_token: 0,
        }
    }

    pub fn now(&self) -> Micros {
        self.table.clock.now.steady
    }

    pub fn pass(&mut self, time: Micros) {
        self.table.clock.now.steady += time;
        self.table.clock.now.wall += time + self.rng.i64(-1..=1) * 3600 * SECOND;
    }

    /// One random step of one connection.
    pub fn step(&mut self) {
        let who = self.rng.usize(..self.connections.len());
        self.pass(1);
        if self.connections[who].committing.is_some() {
            return self.end(who, true);
        }
        if self.connections[who].waiting.is_some() && self.rng.u8(..10) > 0 {
            return self.retry(who);
        }
        self.stop_waiting(who);
        let holder = self.connections[who].holder.clone();
        let (terms, id) = (self.random_terms(who), self.connections[who].id);
        match self.rng.u8(..20) {
            0..4 => self.acquire(who, terms, false),
            4..7 => self.acquire(who, terms, true),
            7 => self.update(who, |lock| request::request(lock, &terms)),
            8 => self.update(who, |lock| request::take_up(lock, &holder, id)),
            9 | 10 => self.update(who, |lock| {
                renew::renew(lock, &holder, None, TokenCheck::Unchecked)
            }),
            11 | 12 => self.update(who, |lock| {
                release::unlock(lock, &holder, TokenCheck::Unchecked)
            }),
            13 => self.release(who),
            14 => self.heartbeat(who),
            15 => self.begin_guarded_commit(who),
            16 => self.clean_up(who),
            17 => self.reconnect(who),
            _ => {
                let time = self.rng.i64(0..3 * SECOND);
                self.pass(time);
            }
        }
        let connection = &self.connections[who];
        if connection.waiting.is_none() && connection.committing.is_none() && self.rng.u8(..3) > 0 {
            let commits = self.rng.u8(..5) > 0;
            self.end(who, commits);
        }
    }

    fn random_terms(&mut self, who: usize) -> Terms {
        use IfHeld::{Reenter, Refuse, Renew, Replace};
        let connection = &self.connections[who];
        let lease = self.rng.i64(1..4) * SECOND;
        Terms {
            mode: [Mode::Exclusive, Mode::Shared, Mode::Semaphore(2)][self.rng.usize(..3)],
            if_held: [Renew, Renew, Reenter, Refuse, Replace][self.rng.usize(..5)],
            keeper: Some(connection.id).filter(|_| self.rng.u8(..8) == 0),
            ..Terms::exclusive(connection.holder.clone(), Some(lease), SECOND)
        }
    }

    fn update<T>(&mut self, who: usize, rule: impl FnOnce(&View) -> Decision<T>) {
        let _ = self.call(who, rule);
    }

    /// Applies a rule, and notes what that makes the caller believe.
    fn call<T>(&mut self, who: usize, rule: impl FnOnce(&View) -> Decision<T>) -> Result<T, Stop> {
        let (xid, holder) = (
            self.connections[who].xid,
            self.connections[who].holder.clone(),
        );
        let plan = rule(&self.table.seen_by(xid))?;
        crate::invariants::check(&self.table.seen_by(xid), &plan.changes).unwrap();
        let own = self.table.seen_by(xid).claims_of(&holder);
        let had_hold = own
            .iter()
            .any(|claim| claim.is_hold() && claim.holder == holder);
        for change in &plan.changes {
            let ended = change.ends();
            assert!(!ended.is_some_and(|token| self.table.guarded.contains(&token)));
            let own = |belief: Belief| Some(belief.token) == ended;
            if self.belief_of(who).is_some_and(own) {
                // A holder stops its work before it lets go, whether or not that commits.
                self.beliefs.remove(&holder);
                self.connections[who].pending = Some(None);
            }
        }
        for hold in plan.changes.iter().filter_map(|change| change.written()) {
            if hold.is_hold() {
                let belief = Belief {
                    token: hold.token,
                    mode: hold.mode(),
                    lease: hold.lease,
                    until: hold
                        .keeper
                        .map_or(hold.stamp.steady + hold.lease, |_| NEVER),
                    keeper: hold.keeper,
                };
                if plan.outcome == Outcome::Granted {
                    self.check_grant(&holder, belief, !had_hold);
                }
                self.connections[who].pending = Some(Some(belief));
            }
        }
        self.table.write(xid, plan.changes);
        Ok(plan.answer)
    }

    fn belief_of(&self, who: usize) -> Option<Belief> {
        let connection = &self.connections[who];
        (connection.pending).unwrap_or_else(|| self.beliefs.get(&connection.holder).copied())
    }

    fn check_grant(&mut self, holder: &Holder, granted: Belief, is_new: bool) {
        assert!(granted.token > self.last_token, "a token fell");
        (self.last_token, self.tally.grants) = (granted.token, self.tally.grants + 1);
        let others = self.live_beliefs().filter(|(other, _)| *other != holder);
        let limit = granted.mode.permits().filter(|_| is_new);
        assert!(
            limit.is_none_or(|permits| others.count() < permits as usize),
            "too many permits"
        );
    }

    pub fn live_beliefs(&self) -> impl Iterator<Item = (&Holder, &Belief)> {
        self.beliefs.iter().filter(|(_, belief)| {
            belief.until > self.now()
                && belief
                    .keeper
                    .is_none_or(|id| self.table.connections.contains(&id))
        })
    }

    fn acquire(&mut self, who: usize, terms: Terms, waits: bool) {
        let place = self
            .table
            .waiters
            .iter()
            .position(|waiter| waiter.pid == who as i32);
        let ticket = place.map(|place| self.table.waiters[place].ticket);
        let xid = self.connections[who].xid;
        let own = self.table.seen_by(xid).claims_of(&terms.holder);
        let is_newcomer = own.iter().all(|claim| claim.holder != terms.holder);

        match self.call(who, |lock| acquire::acquire(lock, &terms, ticket)) {
            Err(Stop::Blocked(obstacle)) => {
                assert!(self.table.has_claims(), "a free lock was refused");
                let WaitFor::Grant { mode, ticket } = obstacle.wait_for else {
                    return;
                };
                if waits && place.is_none() {
                    self.table.waiters.push(Waiter {
                        pid: who as i32,
                        holder: terms.holder.clone(),
                        mode,
                        ticket: ticket.unwrap_or_else(|| self.table.next_number()),
                        since: 0,
                    });
                    self.connections[who].waiting = Some(terms);
                }
            }
            outcome => {
                let is_jumped = |waiter: &Waiter| {
                    waiter.holder != terms.holder
                        && ticket.is_none_or(|own| waiter.ticket < own)
                        && (waiter.mode == Mode::Exclusive || terms.mode == Mode::Exclusive)
                };
                let is_granted = is_newcomer && matches!(outcome, Ok(Some(_)));
                assert!(
                    !(is_granted && self.table.waiters.iter().any(is_jumped)),
                    "out of order"
                );
                self.tally.served += usize::from(place.is_some());
                self.stop_waiting(who);
            }
        }
    }

    pub fn retry(&mut self, who: usize) {
        if let Some(terms) = self.connections[who].waiting.clone() {
            self.acquire(who, terms, true);
        }
    }

    fn stop_waiting(&mut self, who: usize) {
        self.connections[who].waiting = None;
        self.table.waiters.retain(|waiter| waiter.pid != who as i32);
    }

    pub fn release(&mut self, who: usize) {
        let holder = self.connections[who].holder.clone();
        if self
            .call(who, |lock| {
                release::release(lock, &holder, TokenCheck::Unchecked)
            })
            .is_ok()
        {
            self.beliefs.remove(&holder);
        }
    }

    fn heartbeat(&mut self, who: usize) {
        let (xid, holder) = (
            self.connections[who].xid,
            self.connections[who].holder.clone(),
        );
        self.update(who, |lock| Ok(heartbeat::heartbeat(lock, &holder)?));
        let losses = Vec::from_iter(self.table.seen_by(xid).losses_of(&holder.node));
        let named = losses.into_iter().map(|row| ("lock".into(), row));
        if !loss::reported(named, holder.role).is_empty() {
            self.tally.losses += usize::from(self.beliefs.remove(&holder).is_some());
        } else {
            self.connections[who].heartbeat = Some(self.now());
        }
    }

    fn begin_guarded_commit(&mut self, who: usize) {
        let (xid, holder) = (
            self.connections[who].xid,
            self.connections[who].holder.clone(),
        );
        let Ok(token) = self.call(who, |lock| {
            guard::guard(lock, &holder, TokenCheck::Unchecked)
        }) else {
            return;
        };
        if guard::still_stands(&self.table.seen_by(xid), &holder, token) {
            self.table.guarded.push(token);
            self.connections[who].committing = Some(token);
        }
    }

    fn clean_up(&mut self, who: usize) {
        let policy = Policy {
            retention: 5 * SECOND,
            is_asked_for: false,
        };
        let xid = self.connections[who].xid;
        for row in self.table.seen_by(xid).rows(|row| row.lane < Lane::Loss) {
            let (holder, token) = (row.holder.clone(), row.is_hold().then_some(row.token));
            let plan = cleanup::remove(&self.table.seen_by(xid), row, policy, || true);
            if plan.answer && token.is_some() {
                let is_live = |(_, belief): (_, &Belief)| Some(belief.token) == token;
                assert!(
                    !self.live_beliefs().any(is_live),
                    "cleanup removed a live hold"
                );
                // Past the retention, a heartbeat no longer vouches for a hold.
                self.beliefs.remove(&holder);
                if self.connections[who].holder == holder {
                    self.connections[who].pending = Some(None);
                }
            }
            self.table.write(xid, plan.changes);
        }
    }

    fn reconnect(&mut self, who: usize) {
        self.end(who, false);
        self.connections[who].id = self.table.next_number();
        self.table.connections[who] = self.connections[who].id;
    }

    pub fn end(&mut self, who: usize, commits: bool) {
        let connection = &mut self.connections[who];
        let next = self.table.next_number() as Xid;
        self.table
            .end(std::mem::replace(&mut connection.xid, next), commits);
        if let Some(token) = connection.committing.take() {
            let stands = (self.table.committed()).any(|row| row.is_hold() && row.token == token);
            assert!(stands, "a stale holder committed");
            let guard = self.table.guarded.iter().position(|other| *other == token);
            self.table.guarded.remove(guard.expect("it was published"));
            self.tally.guarded_commits += 1;
        }

        let (pending, heartbeat) = (connection.pending.take(), connection.heartbeat.take());
        let holder = connection.holder.clone();
        match pending.filter(|_| commits) {
            Some(Some(belief)) => drop(self.beliefs.insert(holder.clone(), belief)),
            Some(None) => drop(self.beliefs.remove(&holder)),
            None => {}
        }
        if let (Some(at), Some(belief)) =
            (heartbeat.filter(|_| commits), self.beliefs.get_mut(&holder))
        {
            belief.until = belief.until.max(at + belief.lease);
        }
    }
}
