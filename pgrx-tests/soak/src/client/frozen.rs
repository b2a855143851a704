//! A client that stops dead with a change uncommitted, and carries on once others have moved on.

use super::sql::{self, Want};
use super::unsynced::Unsynced;
use super::{Client, begin};
use crate::history::{FaultKind, Hold, Op, Pool, Reply, Time};
use crate::limits::{LONGEST_LEASE, RECOVERY};

impl Client<'_> {
    /// Freezes in the given way, and returns when it froze, or when it began to try if it never
    /// got a lock to freeze with.
    pub fn freeze(&mut self, kind: FaultKind) -> Time {
        let (world, began) = (self.world, self.world.now());
        let mut froze = None;
        while froze.is_none() && world.now() < began + RECOVERY {
            self.become_new_node();
            self.try_to_freeze(kind, || {
                world.recovers(*froze.insert(world.now()));
            });
        }
        // An eviction, or any later fault, would otherwise surprise its next call.
        self.link = None;
        froze.unwrap_or(began)
    }

    fn try_to_freeze(&mut self, kind: FaultKind, freeze: impl FnOnce()) {
        let pool = if self.rng.bool() {
            Pool::Leader
        } else {
            Pool::Queue
        };
        let lock = pool.lock(self.rng.u32(..pool.size()));
        let want = Want {
            wait: LONGEST_LEASE * 4,
            ..Want::now(Op::Acquire, lock, self.terms(Op::Acquire))
        };
        if kind != FaultKind::FreezeGuardedWriter && self.one_in(3) {
            let sql = want.statement(self.node);
            return self.stall(kind, &want, &sql, |rows| want.read(rows), freeze);
        }
        let &[hold] = self.acquire(&want).holds() else {
            return;
        };
        if kind == FaultKind::FreezeGuardedWriter {
            self.guarded_write(hold, freeze);
        } else {
            self.stall_holding(kind, hold, freeze);
        }
    }

    fn stall_holding(&mut self, kind: FaultKind, hold: Hold, freeze: impl FnOnce()) {
        let (op, reply) = if self.rng.bool() {
            (Op::Renew, Reply::Held([hold].into()))
        } else {
            (Op::Unlock, Reply::Done)
        };
        let sql = sql::on_hold(&op.to_string(), hold, self.node);
        let want = Want::now(op, hold.lock, hold.terms);
        self.stall(kind, &want, &sql, |_| reply, freeze);
    }

    /// Runs `sql`, freezes if it worked, and only then tries to commit it.
    fn stall(
        &mut self,
        kind: FaultKind,
        want: &Want,
        sql: &str,
        read: impl FnOnce(&[String]) -> Reply,
        freeze: impl FnOnce(),
    ) {
        let database = self.world.primary().direct;
        let run = |rows: Vec<String>| {
            let reply = read(&rows);
            if reply.is_success() {
                freeze();
            }
            reply
        };
        self.call(want.op, want.lock(), |conn, event| {
            event.in_steps = true;
            if kind == FaultKind::FreezeBeforeSync {
                let mut conn = Unsynced::connect(&database)?;
                let reply = run(conn.execute(sql)?);
                conn.sync().map(|()| reply)
            } else {
                let reply = run(begin(conn, sql)?);
                conn.batch_execute("COMMIT")?;
                Ok(reply)
            }
        });
    }
}
