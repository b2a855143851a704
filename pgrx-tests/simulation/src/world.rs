//! A server and its clients, and the part of the engine that writes plans and commits them.

use std::collections::{BTreeMap, BTreeSet};

use beehive_rules::failover::Exposure;
use beehive_rules::jobs::Backlog;
use beehive_rules::leases::terms::Terms;
use beehive_rules::liveness::durability::{self, Commit};
use beehive_rules::liveness::{self, Liveness};
use beehive_rules::time::{DAY, SECOND};
use beehive_rules::{
    Change, Clock, ConnectionId, Decision, Flush, Holder, Micros, Outcome, Pid, Plan, Role, Stamp,
    Token, Waiter, Xid, invariants,
};

use super::beliefs::{Belief, Effect};
use super::bugs::{Bug, NO_BUG};
use super::promises::{self, Broken, Promise};
use super::replica::{POLICY, Replica};
use super::table::{Table, Writer};
use super::view::View;

/// A lock's name, or a node's.
pub type Name = &'static str;
/// An index into [`World::clients`].
pub type Who = usize;

/// `beehive.restart_grace`
pub const GRACE: Micros = 16 * SECOND;
/// No operation asks for a longer lease. It exceeds the grace, which then does not cover it.
pub const LONGEST_LEASE: Micros = 20 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standby {
    None,
    Synchronous,
    /// Asynchronous, with `beehive.failover_quiet` set to the longest lease.
    Lagging,
    /// Asynchronous, with no setting. See [`Replica`].
    Asynchronous,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Setup {
    pub locks: &'static [Name],
    /// The node, the thread and the role of each connection.
    pub clients: &'static [(Name, &'static str, Role)],
    pub standby: Standby,
    pub synchronous_commit: bool,
    /// The wall clock is stepped. The server then never restarts, since the next era trusts it.
    pub has_clock_steps: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Transaction {
    pub savepoints: usize,
    /// What the client may believe once this commits, each with the savepoints at that time.
    pub effects: Vec<(usize, Effect)>,
    pub exposure: Exposure,
    flush: Flush,
    first_unflushed_renewal: Option<Micros>,
}

#[derive(Clone, Hash)]
pub struct Client {
    pub node: Name,
    pub holder: Holder,
    pub connection: ConnectionId,
    pub transaction: Transaction,
    /// The call that is blocked.
    pub waiting: Option<(Name, Terms)>,
    /// The guarded tokens of a commit that has passed its check, and cannot be seen yet.
    pub committing: Vec<Token>,
}

#[derive(Clone)]
pub struct World {
    pub setup: Setup,
    pub bug: &'static Bug,
    /// Its steady clock is also the true time.
    pub clock: Clock,
    pub table: Table,
    pub replica: Replica,
    pub clients: Vec<Client>,
    pub waiters: BTreeMap<Name, Vec<Waiter>>,
    pub last_number: i64,
    /// Everything that was committed before this is known to be on disk.
    pub flushed: Micros,
    pub beliefs: Vec<Belief>,
    /// The greatest token that each lock has granted.
    pub last_tokens: BTreeMap<Name, Token>,
    /// What the latest claim that was granted has left for its client's next.
    pub backlog: Option<(Who, Backlog)>,
    /// The tokens of the attempts that claims have granted.
    pub attempts: BTreeSet<Token>,
    /// The scheduled runs whose finish was acknowledged, since the last promotion of a lagging standby.
    pub succeeded: BTreeSet<Name>,
    /// The nodes that have changed no lock since a lagging standby was promoted.
    pub unaware: BTreeSet<Name>,
    /// The first promise that was broken.
    pub broken: Option<Broken>,
    /// What the latest step did, so that a test can tell that the era was not an idle one.
    pub happened: Vec<&'static str>,
}

pub fn xid(who: Who) -> Xid {
    who as Xid + 1
}

impl World {
    pub fn new(setup: Setup, bug: &'static Bug) -> Self {
        let client = |(who, &(node, thread, role)): (Who, &(Name, &str, Role))| Client {
            node,
            holder: Holder {
                node: node.into(),
                thread: thread.into(),
                role,
            },
            connection: who as ConnectionId,
            transaction: Transaction::default(),
            waiting: None,
            committing: Vec::new(),
        };
        let now = Stamp {
            era: 1,
            steady: DAY,
            wall: DAY,
        };
        let is_lagging = setup.standby == Standby::Lagging;
        Self {
            setup,
            bug,
            clock: Clock {
                now,
                started: now.steady,
                opened: now.steady,
                grace: GRACE,
                quiet: if is_lagging { LONGEST_LEASE } else { 0 },
                ..Clock::default()
            },
            table: Table::default(),
            replica: Replica::new(now.steady),
            clients: setup.clients.iter().enumerate().map(client).collect(),
            waiters: BTreeMap::new(),
            last_number: 0,
            flushed: 0,
            beliefs: Vec::new(),
            last_tokens: BTreeMap::new(),
            backlog: None,
            attempts: BTreeSet::new(),
            succeeded: BTreeSet::new(),
            unaware: BTreeSet::new(),
            broken: None,
            happened: Vec::new(),
        }
    }

    pub fn now(&self) -> Micros {
        self.clock.now.steady
    }

    pub fn pass(&mut self, time: Micros) {
        self.clock.now.steady += time;
        self.clock.now.wall += time;
    }

    pub fn holder(&self, who: Who) -> Holder {
        self.clients[who].holder.clone()
    }

    pub fn is_connected(&self, connection: ConnectionId) -> bool {
        (self.clients.iter()).any(|client| client.connection == connection)
    }

    /// The lock as the rules see it in this client's transaction, with the planted bug if any.
    pub fn view(&self, who: Who, name: Name) -> View<'_> {
        View::new(self, name, xid(who), self.bug)
    }

    /// Records a broken promise, unless it `is_kept`.
    pub fn require(&mut self, is_kept: bool, promise: Promise, detail: impl FnOnce() -> String) {
        if !is_kept && self.broken.is_none() {
            self.broken = Some(Broken::new(promise, detail()));
        }
    }

    /// Has a rule decide in the client's transaction, checks the plan, and writes it.
    pub fn call<T>(
        &mut self,
        who: Who,
        name: Name,
        rule: impl FnOnce(&View) -> Decision<T>,
    ) -> Decision<T> {
        let plan = self.decide(who, name, rule)?;
        // With no heartbeat in between, the engine would decide the same again, for ever.
        let is_confirmed = self.are_still_expired(who, name, &plan);
        self.require(is_confirmed, Promise::WellFormed, || {
            format!("a plan ends a live stake: {:?}", plan.changes)
        });
        self.write(who, name, &plan);
        Ok(plan)
    }

    pub fn decide<T>(
        &mut self,
        who: Who,
        name: Name,
        rule: impl FnOnce(&View) -> Decision<T>,
    ) -> Decision<T> {
        self.table.drop_earlier_keepers(name, &self.clock);
        let view = self.view(who, name);
        let mut plan = rule(&view)?;
        liveness::recall::drop_notices(&view, &mut plan.changes);
        self.last_number = view.last_number.get();
        (self.bug.alter_changes)(&mut plan.changes);
        Ok(plan)
    }

    /// The engine's second look before it writes, since a heartbeat may have come meanwhile.
    pub fn are_still_expired<T>(&self, who: Who, name: Name, plan: &Plan<T>) -> bool {
        let view = self.view(who, name);
        let is_over = |stake| {
            matches!(
                liveness::of(&view, stake),
                Liveness::Expired | Liveness::Gone
            )
        };
        self.bug.skips_second_look || plan.expired_stakes().all(is_over)
    }

    pub fn write<T>(&mut self, who: Who, name: Name, plan: &Plan<T>) {
        let unaltered = View::new(self, name, xid(who), &NO_BUG);
        if let Err(violation) = invariants::check(&unaltered, &plan.changes) {
            return self.require(false, Promise::Invariants, || violation.to_string());
        }
        let mut exposure = self.clients[who].transaction.exposure;
        exposure.add_changes(&POLICY, &unaltered, &plan.changes);
        self.clients[who].transaction.exposure = exposure;
        promises::check_plan(self, who, name, plan);
        self.learn_from(who, plan);
        if plan.changes.is_empty() {
            return;
        }

        let outcome = (self.bug.alter_durability)(plan.outcome);
        let now = self.now();
        let writer = self.writer(who, outcome.flush());
        if !matches!(outcome, Outcome::Heartbeat(_)) {
            self.unaware.remove(self.clients[who].node);
        }
        if outcome.relies_on_grace() {
            let transaction = &mut self.clients[who].transaction;
            transaction.first_unflushed_renewal.get_or_insert(now);
        }
        let is_in_place = plan.restamp().is_some_and(|(old, _)| {
            self.bug.writes_no_tuple || !durability::needs_new_tuple(&self.clock, old, 0, true)
        });
        self.table.write(name, writer, &plan.changes, is_in_place);
        let events = plan.changes.iter().filter_map(|change| match change {
            Change::Log(event, _) => Some(event.word()),
            _ => None,
        });
        self.happened.extend(events);
        let is_hushed = (plan.changes.iter().filter_map(Change::written)).any(self.bug.hushes_row);
        if beehive_rules::inspection::follow::concerns_followers(&self.clock, plan) && !is_hushed {
            self.happened.push("followers told");
        }
        self.remove_intents(who, &plan.changes);
    }

    /// The client's transaction, which is about to write something that needs this `flush`.
    pub fn writer(&mut self, who: Who, flush: Flush) -> Writer {
        let transaction = &mut self.clients[who].transaction;
        transaction.flush = transaction.flush.max(flush);
        Writer {
            xid: xid(who),
            savepoints: transaction.savepoints,
        }
    }

    /// Commits at once. Guards are checked before this, by the operation that commits.
    pub fn commit(&mut self, who: Who) {
        let transaction = std::mem::take(&mut self.clients[who].transaction);
        self.clients[who].committing.clear();
        if self.table.has_writes_of(xid(who)) {
            let mut exposure = transaction.exposure;
            (self.bug.alter_exposure)(&mut exposure);
            self.raise_ceiling(exposure.lease);
            self.table.commit(xid(who));
            self.flush_as_needed(&transaction);
            self.deliver(exposure.delivery);
        }
        for (_, effect) in transaction.effects {
            self.take_effect(who, effect);
        }
    }

    fn flush_as_needed(&mut self, transaction: &Transaction) {
        let commit = Commit {
            flush: transaction.flush,
            renewed: transaction.first_unflushed_renewal,
            flushed: self.flushed,
            is_guarded: false,
            has_synchronous_standby: self.setup.standby == Standby::Synchronous,
        };
        match durability::at_commit(&self.clock, &commit) {
            Flush::Required => self.flushed = self.now(),
            Flush::AsConfigured if self.setup.synchronous_commit => {}
            Flush::AsConfigured | Flush::Optional => return,
        }
        self.table.flush(self.setup.standby == Standby::Lagging);
    }

    pub fn roll_back(&mut self, who: Who) {
        self.stop_waiting(who);
        self.table.roll_back(xid(who), 0);
        self.clients[who].transaction = Transaction::default();
        self.clients[who].committing.clear();
    }

    /// Ends the client's connection, and gives it a new one.
    pub fn reconnect(&mut self, who: Who) {
        self.roll_back(who);
        self.clients[who].connection += self.clients.len() as ConnectionId;
    }

    pub fn stop_waiting(&mut self, who: Who) {
        self.clients[who].waiting = None;
        self.waiters.retain(|_, waiters| {
            waiters.retain(|waiter| waiter.pid != who as Pid);
            !waiters.is_empty()
        });
    }
}
