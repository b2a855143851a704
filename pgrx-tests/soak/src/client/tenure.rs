//! What a node does with its holds, up to giving them back or walking away.

use std::thread::sleep;
use std::time::Duration;

use super::sql::{self, Want};
use super::{Client, begin};
use crate::history::{Hold, Lock, Mode, Op, Pool, Reply, Terms};

/// One tenure in this many outlasts its lease, one oversleeps it, and one is abandoned.
const ODD_TENURES: u32 = 250;

impl Client<'_> {
    pub(super) fn keep(&mut self, mut holds: Vec<Hold>) {
        let (first, count) = (holds[0], holds.len());
        let Terms {
            lease, keep_alive, ..
        } = first.terms;
        for _ in 0..self.rng.u32(..8) {
            self.step(&mut holds);
        }
        match self.rng.u32(..ODD_TENURES) {
            0 => {
                let end = self.world.now() + lease * 2;
                while self.world.now() < end && !holds.is_empty() {
                    self.step(&mut holds);
                    self.pause(Duration::from_millis(4));
                }
            }
            1 => {
                // It wakes just as the lease runs out, to race whoever takes over.
                self.confirm(&mut holds, 0);
                sleep(lease.mul_f64(0.99));
                self.pause(lease / 50);
                self.step(&mut holds);
                self.step(&mut holds);
            }
            2 if !keep_alive => return,
            _ => {}
        }
        // A holder that is told to stop may be slow to, and nobody else must get in meanwhile.
        if holds.len() < count && self.rng.bool() {
            if !keep_alive {
                return;
            }
            while self.link.is_some() && !self.one_in(8) {
                self.pause(lease / 2);
                self.confirm(&mut vec![first], 0);
            }
        }
        self.give_up(&holds);
    }

    /// Uses one of the holds in some way, and forgets those that turn out to be lost.
    fn step(&mut self, holds: &mut Vec<Hold>) {
        let Some(index) = self.rng.choice(0..holds.len()) else {
            return;
        };
        let hold = holds[index];
        let exclusive = hold.terms.mode == Mode::Exclusive;
        let plain = hold.lock.pool != Pool::Job && !hold.terms.keep_alive;
        let reply = match self.rng.u32(..16) {
            0..2 if exclusive => self.guarded_write(hold, || ()),
            2 if plain => self.acquire(&Want::now(Op::Reacquire, hold.lock, hold.terms)),
            3 if plain && exclusive && hold.lock.pool != Pool::Tree => {
                let reply = self.acquire(&Want::now(Op::Replace, hold.lock, hold.terms));
                // Unanswered, it leaves the holder not knowing its token.
                if reply.is_failure() {
                    Reply::Lost
                } else {
                    reply
                }
            }
            4 if plain => self.unlock_and_roll_back(hold),
            10..12 if hold.lock.pool == Pool::Table => self.convert(hold),
            5..10 if !hold.terms.keep_alive => self.heartbeat(holds),
            _ => return self.confirm(holds, index),
        };
        if reply.is_failure() && !hold.terms.keep_alive {
            self.confirm(holds, index);
        } else {
            believe(holds, index, &reply);
        }
    }

    /// Renews a hold, through any outage. One that its connection keeps is only asked after.
    fn confirm(&mut self, holds: &mut Vec<Hold>, index: usize) {
        let Some(&hold) = holds.get(index) else {
            return;
        };
        let Hold { lock, terms, .. } = hold;
        let reply = if terms.keep_alive {
            let sql = format!("SELECT beehive_token('{lock}', '{}')", self.node);
            self.ask(Op::Token, Some(lock), &sql, |token| match token.parse() {
                Ok(token) => Reply::Held([Hold { token, ..hold }].into()),
                Err(_) => Reply::Lost,
            })
        } else {
            let sql = sql::on_hold("renew", hold, self.node);
            let held = |_: &str| Reply::Held([hold].into());
            self.insist(|client| client.ask(Op::Renew, Some(lock), &sql, held))
        };
        believe(holds, index, &reply);
    }

    fn heartbeat(&mut self, holds: &[Hold]) -> Reply {
        let sql = format!("SELECT unnest(beehive_heartbeat('{}'))", self.node);
        self.call(Op::Heartbeat, None, |conn, _| {
            let names = conn.try_rows(&sql)?;
            let locks = holds.iter().map(|hold| hold.lock);
            let is_lost = |lock: &Lock| names.contains(&lock.to_string());
            let lost = locks.filter(is_lost).collect();
            Ok(Reply::Heartbeat { lost })
        })
    }

    /// Appends to the ledger under the hold's guard, and runs `meanwhile` just before COMMIT.
    pub(super) fn guarded_write(&mut self, hold: Hold, meanwhile: impl FnOnce()) -> Reply {
        let (world, row, durable) = (self.world, self.world.fresh_id(), self.durable);
        let guard = sql::on_hold("guard", hold, self.node);
        let write = sql::append(row, hold.lock, hold.token);
        self.call(Op::GuardedWrite, Some(hold.lock), |conn, event| {
            event.row = Some(row);
            begin(conn, &format!("{guard}; {write}"))?;
            meanwhile();
            event.sent = world.now();
            conn.batch_execute("COMMIT")?;
            Ok(Reply::Committed { durable })
        })
    }

    fn unlock_and_roll_back(&mut self, hold: Hold) -> Reply {
        let sql = sql::on_hold("unlock", hold, self.node);
        self.call(Op::RolledBackUnlock, Some(hold.lock), |conn, _| {
            begin(conn, &sql)?;
            conn.batch_execute("ROLLBACK")?;
            Ok(Reply::Done)
        })
    }

    fn give_up(&mut self, holds: &[Hold]) {
        let &[hold] = holds else {
            return self.release_node();
        };
        let (lock, node) = (hold.lock, self.node);
        let (op, sql) = match self.rng.u32(..8) {
            0 => return self.release_node(),
            1 if hold.terms.keep_alive => {
                self.call(Op::Disconnect, Some(lock), |_, _| Ok(Reply::Done));
                self.link = None;
                return;
            }
            1..4 => (Op::Release, sql::on_hold("release", hold, node)),
            _ if lock.pool == Pool::Job => {
                let finish = format!("SELECT beehive_job_finish('{lock}', '{node}')");
                (Op::JobFinish, finish)
            }
            _ => (Op::Unlock, sql::on_hold("unlock", hold, node)),
        };
        let read = |freed: &str| {
            if freed == "f" {
                Reply::Lost
            } else {
                Reply::Done
            }
        };
        if self.ask(op, Some(lock), &sql, read).is_failure() {
            self.release_node();
        }
    }

    pub(super) fn release_node(&mut self) {
        let sql = format!("SELECT beehive_release_node('{}')", self.node);
        self.insist(|client| client.ask(Op::ReleaseNode, None, &sql, |_| Reply::Done));
    }
}

/// Brings the holds up to date with the reply to a call about the one at `index`.
fn believe(holds: &mut Vec<Hold>, index: usize, reply: &Reply) {
    match reply {
        Reply::Held(now) => holds[index] = now[0],
        Reply::Heartbeat { lost } => holds.retain(|hold| !lost.contains(&hold.lock)),
        Reply::Done | Reply::Committed { .. } => {}
        _ => drop(holds.swap_remove(index)),
    }
}
