//! One lock's rows in memory, with versions and open transactions as PostgreSQL has them.

use std::cell::Cell;

use crate::{Change, Clock, Entry, Holder, Lane, Lock, Token, Uncommitted, Waiter, Xid};

struct Version {
    entry: Entry,
    /// The open transactions that made it, and that removed it.
    maker: Option<Xid>,
    remover: Option<Xid>,
}

#[derive(Default)]
pub struct Table {
    versions: Vec<Version>,
    pub clock: Clock,
    pub waiters: Vec<Waiter>,
    /// Tokens whose guarded transactions are committing.
    pub guarded: Vec<Token>,
    pub connections: Vec<i64>,
    last_number: Cell<i64>,
}

impl Table {
    pub fn seen_by(&self, xid: Xid) -> View<'_> {
        View { table: self, xid }
    }

    pub fn next_number(&self) -> i64 {
        self.last_number.replace(self.last_number.get() + 1) + 1
    }

    /// What would be left if every open transaction rolled back.
    pub fn committed(&self) -> impl Iterator<Item = &Entry> {
        let committed = self.versions.iter().filter(|row| row.maker.is_none());
        committed.map(|row| &row.entry)
    }

    pub fn has_claims(&self) -> bool {
        self.versions.iter().any(|row| row.entry.is_claim()) || !self.waiters.is_empty()
    }

    pub fn write(&mut self, xid: Xid, changes: Vec<Change>) {
        for change in changes {
            if let Change::Discard(old) = &change {
                self.find(old).entry.kind = crate::stored::kind(old.lane, true, old.place);
            }
            if let Change::Update { old, .. } | Change::Delete(old) | Change::Discard(old) = &change
            {
                let row = self.find(old);
                let is_untouched = row.remover.is_none() && row.maker.is_none_or(|by| by == xid);
                assert!(is_untouched, "this write would wait or fail: {change:?}");
                row.remover = Some(xid);
            }
            if let Some(mut entry) = change.written().cloned() {
                entry.id.address = self.next_number().cast_unsigned();
                let (maker, remover) = (Some(xid), None);
                self.versions.push(Version {
                    entry,
                    maker,
                    remover,
                });
            }
        }
    }

    fn find(&mut self, old: &Entry) -> &mut Version {
        let found = self.versions.iter_mut().find(|row| row.entry.id == old.id);
        found.expect("a change is to a row that exists")
    }

    pub fn end(&mut self, xid: Xid, commits: bool) {
        let ended = Some(xid);
        (self.versions).retain(|row| ended != if commits { row.remover } else { row.maker });
        for row in &mut self.versions {
            row.maker.take_if(|by| *by == xid);
            row.remover.take_if(|by| *by == xid);
        }
    }
}

pub struct View<'a> {
    table: &'a Table,
    xid: Xid,
}

impl View<'_> {
    pub fn rows(&self, matches: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let visible = self.table.versions.iter();
        let visible = visible.filter(|row| row.remover != Some(self.xid) && matches(&row.entry));
        let mut rows = Vec::from_iter(visible.map(|row| {
            let maker = row.maker.filter(|by| *by != self.xid);
            Entry {
                uncommitted: Uncommitted::of(maker, row.remover),
                ..row.entry.clone()
            }
        }));
        rows.sort_by_key(|row| (row.lane, row.place));
        rows
    }
}

impl Lock for View<'_> {
    fn clock(&self) -> &Clock {
        &self.table.clock
    }

    fn lane(&self, lane: Lane) -> impl Iterator<Item = Entry> {
        self.rows(|row| row.lane == lane).into_iter()
    }

    fn claims_of(&self, holder: &Holder) -> Vec<Entry> {
        self.rows(|row| row.is_claim() && row.holder.is_named_like(holder))
    }

    fn losses_of(&self, node: &str) -> impl Iterator<Item = Entry> {
        self.rows(|row| row.lane == Lane::Loss && !row.is_free() && *row.holder.node == *node)
            .into_iter()
    }

    fn heartbeats_of(&self, node: &str) -> Vec<Entry> {
        self.rows(|row| row.lane == Lane::Heartbeat && *row.holder.node == *node)
    }

    fn waiters_ahead_of(&self, ticket: Option<i64>) -> impl Iterator<Item = Waiter> {
        let waiters = self.table.waiters.iter().cloned();
        waiters.filter(move |waiter| ticket.is_none_or(|own| waiter.ticket < own))
    }

    fn is_connected(&self, keeper: i64) -> bool {
        self.table.connections.contains(&keeper)
    }

    fn is_guarded(&self, token: Token) -> bool {
        self.table.guarded.contains(&token)
    }

    fn fresh_token(&self) -> Token {
        self.table.next_number()
    }
}
