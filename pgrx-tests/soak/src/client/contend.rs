//! One node's attempt to get locks.

use std::time::Duration;

use super::sql::{self, Want};
use super::{Client, Route, begin};
use crate::history::{Mode, Op, Pool, Reply, Terms};
use crate::limits::{LONGEST_LEASE, SHORTEST_LEASE};

/// The limit of the semaphore.
pub const PERMITS: u8 = 2;

/// How often the permanent job is due.
const PERIOD: Duration = Duration::from_millis(50);

/// Long enough to sit out another's lease, and short enough to time out now and then.
const WAITS_MS: [u64; 4] = [0, 5, 100, 1000];

impl Client<'_> {
    /// Asks for something from `pool`, and keeps it for a while if it is granted.
    pub(super) fn contend(&mut self, pool: Pool) {
        if pool == Pool::Period {
            return self.run_permanent_job();
        }
        if pool == Pool::Balanced {
            return self.be_a_member();
        }
        if pool == Pool::Rare && self.one_in(10) {
            self.ask(Op::Cleanup, None, "SELECT beehive_cleanup()", |_| {
                Reply::Done
            });
        }
        if pool == Pool::Weighted {
            self.operate_limit();
        }
        let want = self.choose(pool);
        let reply = match want.op {
            Op::RolledBackAcquire => self.acquire_and_roll_back(&want),
            Op::Await => self.queue_up(&want),
            // Asked again, the first refuses its own holder and the second need not renew.
            Op::JobStart | Op::AcquireAny => self.attempt(&want),
            _ => self.insist(|client| client.attempt(&want)),
        };
        match reply {
            Reply::Held(holds) => self.keep(holds.into()),
            // A hold that was recalled is left to expire.
            Reply::Lost if want.op == Op::Await && self.rng.bool() => {}
            _ if self.is_in_doubt() || want.op == Op::Await => self.release_node(),
            Reply::Done => self.probe(&want),
            Reply::Refused if !want.wait.is_zero() => self.probe(&want),
            _ => {}
        }
    }

    /// Whether a call of this node may have been granted although it failed.
    fn is_in_doubt(&self) -> bool {
        let mut own = self.events.iter().rev().take_while(|e| e.node == self.node);
        own.any(|event| event.reply.is_failure() && !event.reply.is_cancelled())
    }

    /// Asks for locks that the node does not have, and makes sure that a cancelled call got none.
    fn attempt(&mut self, want: &Want) -> Reply {
        let reply = self.acquire(want);
        if reply.is_cancelled() && !self.is_in_doubt() {
            self.probe(want);
        }
        reply
    }

    pub(super) fn acquire(&mut self, want: &Want) -> Reply {
        let sql = want.statement(self.node);
        self.call(want.op, want.lock(), |conn, _| {
            Ok(want.read(&conn.try_rows(&sql)?))
        })
    }

    pub(super) fn terms(&mut self, op: Op) -> Terms {
        let lease_ms = SHORTEST_LEASE.as_millis() as u64..=LONGEST_LEASE.as_millis() as u64;
        Terms {
            mode: match op {
                Op::AcquireShared => Mode::Shared,
                Op::AcquirePermit => Mode::Permit(PERMITS),
                Op::AcquireWeight => Mode::Weight(self.rng.u8(1..=3)),
                _ => Mode::Exclusive,
            },
            lease: Duration::from_millis(self.rng.u64(lease_ms)),
            keep_alive: op == Op::AcquireKeepAlive,
        }
    }

    fn choose(&mut self, pool: Pool) -> Want {
        use Op::*;
        let ops: &[Op] = match pool {
            Pool::Leader => &[TryAcquire, TryAcquire, TryAcquire, RolledBackAcquire],
            Pool::Queue => &[Acquire, CallLock, Await, TryAcquire, RolledBackAcquire],
            Pool::Table => &[AcquireShared, AcquireShared, Acquire],
            Pool::Semaphore => &[AcquirePermit],
            Pool::Job | Pool::Period => &[JobStart],
            // A client that changes or shares its connection cannot keep a hold by it.
            Pool::Shard if self.route == Route::Stays => {
                &[AcquireKeepAlive, AcquireAll, AcquireAny]
            }
            Pool::Shard => &[TryAcquire, AcquireAll, AcquireAny],
            Pool::Balanced => &[Balance],
            Pool::Rare | Pool::Office => &[TryAcquire],
            Pool::Tree => &[AcquirePath, AcquirePath, Await],
            Pool::Weighted => &[AcquireWeight],
        };
        let op = ops[self.rng.usize(..ops.len())];
        let locks = match op {
            AcquireAll | AcquireAny => {
                let mut locks: Vec<_> = pool.locks().collect();
                self.rng.shuffle(&mut locks);
                locks.truncate(if op == AcquireAll { 2 } else { 4 });
                locks
            }
            _ => vec![pool.lock(self.rng.u32(..pool.size()))],
        };
        let wait_ms = match op {
            TryAcquire | RolledBackAcquire | JobStart | AcquireAny => 0,
            _ => WAITS_MS[self.rng.usize(..WAITS_MS.len())],
        };
        Want {
            op,
            locks,
            terms: self.terms(op),
            wait: Duration::from_millis(wait_ms),
        }
    }

    fn acquire_and_roll_back(&mut self, want: &Want) -> Reply {
        let sql = want.statement(self.node);
        self.call(want.op, want.lock(), |conn, _| {
            let granted = want.read(&begin(conn, &sql)?).is_success();
            conn.batch_execute("ROLLBACK")?;
            Ok(if granted { Reply::Done } else { Reply::Refused })
        })
    }

    /// Joins the queue, and mostly waits for its turn.
    fn queue_up(&mut self, want: &Want) -> Reply {
        let (requested, request) = (self.world.now(), want.request(self.node));
        self.insist(|client| client.ask(Op::Request, want.lock(), &request, |_| Reply::Done));
        if self.one_in(100) {
            // The request is left to expire.
            self.become_new_node();
            return Reply::Refused;
        }
        if self.world.is_current && self.rng.bool() {
            return self.attend(want);
        }
        let sql = want.statement(self.node);
        self.insist(|client| {
            client.call(Op::Await, want.lock(), |conn, event| {
                event.sent = requested;
                Ok(want.read(&conn.try_rows(&sql)?))
            })
        })
    }

    /// Makes sure that an attempt which timed out, or was cancelled or rolled back, left no hold.
    fn probe(&mut self, want: &Want) {
        let sql = want.count_held(self.node);
        self.ask(Op::Probe, want.lock(), &sql, |count| match count {
            "0" => Reply::Done,
            _ => Reply::Phantom,
        });
    }

    /// Runs this period's job, unless someone has, in the transaction that starts it.
    fn run_permanent_job(&mut self) {
        let period = self.world.now().div_duration_f64(PERIOD) as u32;
        let lock = Pool::Period.lock(period);
        let (node, row, durable) = (self.node, self.world.fresh_id(), self.durable);
        let (op, end, outcome) = if self.one_in(3) {
            (Op::RolledBackJob, "ROLLBACK", Reply::Done)
        } else {
            (Op::PermanentJob, "COMMIT", Reply::Committed { durable })
        };
        let start = format!("SELECT beehive_job_start('{lock}', '{node}', permanent => true)");
        self.call(op, Some(lock), |conn, event| {
            if begin(conn, &start)? == ["NULL"] {
                conn.batch_execute(end)?;
                return Ok(Reply::Refused);
            }
            event.row = Some(row);
            let work = sql::append(row, lock, 0);
            let finish = format!("SELECT beehive_job_finish('{lock}', '{node}')");
            conn.batch_execute(&format!("{work}; {finish}; {end}"))?;
            Ok(outcome)
        });
        self.pause(PERIOD / 2);
    }
}
