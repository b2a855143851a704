//! One node's time as a member of the group that shares [`Pool::Balanced`].

use std::time::Duration;

use super::{Client, sql};
use crate::history::{Hold, Op, Pool, Reply, Terms};
use crate::limits::interval;

impl Client<'_> {
    /// Joins, makes a few calls, releases what it is told to drain, and leaves or falls silent.
    pub(super) fn be_a_member(&mut self) {
        let terms = self.terms(Op::Balance);
        for _ in 0..self.rng.u32(1..8) {
            let Some(to_drain) = self.balance(terms) else {
                break;
            };
            self.pause(Duration::from_millis(10));
            if !to_drain.into_iter().all(|hold| self.drain(hold)) {
                break;
            }
        }
        if !self.one_in(100) {
            self.release_node();
        }
    }

    /// The holds to drain, unless the call failed.
    fn balance(&mut self, terms: Terms) -> Option<Vec<Hold>> {
        let names = Vec::from_iter(Pool::Balanced.locks().map(|lock| lock.to_string()));
        let sql = format!(
            "SELECT token, state FROM unnest('{{{names}}}'::text[]) WITH ORDINALITY wanted(name, place)
             LEFT JOIN beehive_balance('group', '{{{names}}}', '{}', '{}') USING (name)
             ORDER BY place",
            self.node,
            interval(terms.lease),
            names = names.join(","),
        );
        let mut to_drain = Vec::new();
        let reply = self.call(Op::Balance, None, |conn, _| {
            let rows = conn.try_rows(&sql)?;
            let holds = Pool::Balanced.locks().zip(rows).filter_map(|(lock, row)| {
                let (token, state) = row.split_once('|')?;
                let token = token.parse().ok()?;
                let hold = Hold { lock, token, terms };
                to_drain.extend((state == "drain").then_some(hold));
                Some(hold)
            });
            let holds: Box<[_]> = holds.collect();
            Ok(if holds.is_empty() {
                Reply::Refused
            } else {
                Reply::Held(holds)
            })
        });
        (!reply.is_failure()).then_some(to_drain)
    }

    /// Writes under the hold one last time, and releases it. False if it is not known to be over.
    fn drain(&mut self, hold: Hold) -> bool {
        self.guarded_write(hold, || ());
        let sql = sql::on_hold("release", hold, self.node);
        let read = |freed: &str| match freed {
            "f" => Reply::Lost,
            _ => Reply::Done,
        };
        !(self.ask(Op::Release, Some(hold.lock), &sql, read)).is_failure()
    }
}
