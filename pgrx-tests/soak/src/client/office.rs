//! Leaders that keep offices on long leases, and renew them by name through any failover.
//!
//! The other clients' leases are over before a standby has even opened. These last for up to the whole
//! pause, so they show whether it is long enough, and whether known holders carry on through it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Client;
use super::sql::{self, Want};
use crate::history::{Event, Hold, Mode, Node, Op, Pool, Reply, Terms, Time};
use crate::limits::SHORT_PAUSE;

/// Offices have these leases in turn.
const LEASES: [Duration; 3] = [
    SHORT_PAUSE,
    Duration::from_secs(25),
    Duration::from_secs(20),
];

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// The longest pause between two rounds of the offices.
const ROUND: Duration = Duration::from_millis(100);

/// One node's time in an office.
struct Term {
    node: Node,
    hold: Hold,
    renew_at: Time,
}

impl Client<'_> {
    /// Keeps the open offices that it has and tries for the others, until the run is over.
    pub fn hold_offices(mut self) -> Vec<Event> {
        let mut terms = BTreeMap::<u32, Term>::new();
        while !self.world.is_over() {
            let open = self.world.offices();
            let kept = terms.split_off(&open.start);
            for term in std::mem::replace(&mut terms, kept).values() {
                self.resign(term);
            }
            for index in open {
                let term = match terms.remove(&index) {
                    Some(term) if self.world.now() < term.renew_at => Some(term),
                    Some(term) => self.serve(term),
                    None => self.stand_for(index),
                };
                terms.extend(term.map(|term| (index, term)));
            }
            self.pause(ROUND);
        }
        // A last renewal shows which leaders have lasted to the end.
        for term in terms.into_values() {
            self.serve(term);
        }
        self.into_events()
    }

    fn stand_for(&mut self, index: u32) -> Option<Term> {
        let terms = Terms {
            mode: Mode::Exclusive,
            lease: LEASES[index as usize % LEASES.len()],
            keep_alive: false,
        };
        let want = Want::now(Op::TryAcquire, Pool::Office.lock(index), terms);
        self.become_new_node();
        let reply = self.insist(|client| client.acquire(&want));
        Some(Term {
            node: self.node,
            hold: *reply.holds().first()?,
            renew_at: self.world.now() + RENEWAL_INTERVAL,
        })
    }

    /// Renews the hold and writes under its guard. The term ends only if the hold is denied.
    fn serve(&mut self, term: Term) -> Option<Term> {
        let Term { node, hold, .. } = term;
        self.node = node;
        let sql = sql::on_hold("renew", hold, node);
        let held = |_: &str| Reply::Held([hold].into());
        let reply = match self.ask(Op::Renew, Some(hold.lock), &sql, held) {
            Reply::Lost => Reply::Lost,
            _ => self.guarded_write(hold, || ()),
        };
        let renew_at = self.world.now() + RENEWAL_INTERVAL;
        (!matches!(reply, Reply::Lost)).then_some(Term { renew_at, ..term })
    }

    fn resign(&mut self, term: &Term) {
        self.node = term.node;
        self.release_node();
    }
}
