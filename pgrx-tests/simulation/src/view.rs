//! One lock of the simulated world, as one transaction sees it.

use std::cell::Cell;

use beehive_rules::paths::intent::{self, Tree};
use beehive_rules::{
    Applicant, Below, Clock, ConnectionId, Entry, Holder, Lane, Lock, Ticket, Token, Uncommitted,
    Waiter, Xid,
};

use super::bugs::Bug;
use super::world::{Name, World};

pub struct View<'a> {
    pub world: &'a World,
    pub name: Name,
    pub clock: Clock,
    /// The latest token or ticket that was handed out.
    pub last_number: Cell<i64>,
    pub rows_read: Cell<usize>,
    xid: Xid,
    bug: &'a Bug,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, name: Name, xid: Xid, bug: &'a Bug) -> Self {
        let mut clock = world.clock;
        (bug.alter_clock)(&mut clock);
        Self {
            world,
            name,
            clock,
            last_number: Cell::new(world.last_number),
            rows_read: Cell::new(0),
            xid,
            bug,
        }
    }

    /// The rows filed under `name` in the lanes from `first` to `last`.
    pub fn rows(
        &self,
        name: &str,
        first: Lane,
        last: Lane,
    ) -> impl Iterator<Item = Entry> + use<'a> {
        let xid = self.xid;
        let bug = self.bug;
        let tuples = self.world.table.range(name, first, last).iter();
        let visible = tuples.filter(move |row| row.deleter.is_none_or(|by| by.xid != xid));
        let entries = visible.map(move |row| {
            let inserter = row.inserter.map(|by| by.xid).filter(|by| *by != xid);
            Entry {
                uncommitted: Uncommitted::of(inserter, row.deleter.map(|by| by.xid)),
                ..row.entry.clone()
            }
        });
        entries.filter(|row| !(bug.hides_row)(row))
    }

    fn count_read(&self) {
        self.rows_read.set(self.rows_read.get() + 1);
    }
}

impl Tree for View<'_> {
    fn peek<'a>(&'a self, name: &'a str) -> impl Lock {
        self.count_read();
        let mut other = View::new(self.world, self.world.lock_named(name), self.xid, self.bug);
        other.clock = self.clock;
        other
    }
}

impl Lock for View<'_> {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry> {
        self.rows(self.name, lane, lane)
            .inspect(|_| self.count_read())
    }

    fn stakes_of(&self, holder: &Holder) -> Vec<Entry> {
        (self.rows(self.name, Lane::Exclusive, Lane::SharedQueue))
            .filter(|row| row.is_stake() && row.holder.is_named_like(holder))
            .inspect(|_| self.count_read())
            .collect()
    }

    fn losses_of(&self, node: &str) -> impl Iterator<Item = Entry> {
        (self.rows(self.name, Lane::Loss, Lane::Loss))
            .filter(move |row| !row.is_free() && *row.holder.node == *node)
            .inspect(|_| self.count_read())
    }

    fn heartbeats_of(&self, node: &str) -> Vec<Entry> {
        (self.rows(node, Lane::Heartbeat, Lane::Heartbeat))
            .inspect(|_| self.count_read())
            .collect()
    }

    fn paths_below(&self, applicant: Applicant) -> Below {
        intent::paths_below(self, applicant)
    }

    fn is_outranked_by_path(&self, hold: &Entry) -> bool {
        intent::is_outranked(self, hold)
    }

    fn waiters_ahead_of(&self, ticket: Option<Ticket>) -> impl Iterator<Item = Waiter> {
        let waiters = self.world.waiters.get(self.name).into_iter().flatten();
        (waiters.filter(|_| !self.bug.hides_waiters))
            .filter(move |waiter| ticket.is_none_or(|own| waiter.ticket < own))
            .cloned()
    }

    fn is_connected(&self, keeper: ConnectionId) -> bool {
        self.world.is_connected(keeper)
    }

    fn is_guarded(&self, token: Token) -> bool {
        let mut clients = self.world.clients.iter();
        !self.bug.hides_guards && clients.any(|client| client.committing.contains(&token))
    }

    fn fresh_token(&self) -> Token {
        self.last_number.set(self.last_number.get() + 1);
        self.last_number.get()
    }
}
