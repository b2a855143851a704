//! The lock services. Each value is one client, with a holder's name and a connection of its own.
//!
//! Every lease is 30 seconds. Every method checks its reply, and panics if it is wrong.

mod advisory;
mod beehive;
mod daemon;
mod etcd;
mod etcd_messages;
mod redis;
mod table;

use std::sync::atomic::{AtomicU32, Ordering};

use beehive_tests::Database;

pub use advisory::Advisory;
pub use beehive::Beehive;
pub use etcd::Etcd;
pub use redis::Redis;
pub use table::LeaseTable;

use crate::client::Sql;
use crate::turn::{Worker, worker};

pub const SELECT_1: &str = "SELECT 1";
pub const EMPTY_WRITE: &str = "empty write";
pub const ADVISORY: &str = "advisory lock";
pub const BEEHIVE: &str = "beehive";
pub const TABLE: &str = "hand-written table";
pub const REDIS: &str = "Redis";
pub const ETCD: &str = "etcd";

pub trait Locks: Send {
    fn try_lock(&mut self, name: &str) -> bool;

    fn unlock(&mut self, name: &str);

    /// Takes a lock that is known to be free.
    fn take(&mut self, name: &str) {
        assert!(self.try_lock(name), "the free lock {name} was refused");
    }

    /// Tries for a lock that is known to be another's.
    fn be_refused(&mut self, name: &str) {
        assert!(!self.try_lock(name), "the held lock {name} was granted");
    }
}

pub trait Leases: Locks {
    fn renew(&mut self, name: &str);
}

pub trait Queues: Locks {
    /// Waits for the lock. Returns a number that rises from grant to grant, if the service has one.
    fn wait_for(&mut self, name: &str) -> Option<i64>;
}

/// A name that no other lock or holder in this run has.
pub fn fresh(stem: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{stem}-{:06}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The limit for anything in PostgreSQL: as many empty round trips as the work has calls.
pub fn selecting_1(database: &Database, calls: usize) -> Worker<'static> {
    let mut sql = Sql::connect(database);
    worker(move || (0..calls).for_each(|_| assert_eq!(sql.call(SELECT_1, &[]).number(), 1)))
}

/// The limit for anything that writes: transactions that each put an empty message in the WAL.
pub fn writing_nothing(database: &Database, calls: usize) -> Worker<'static> {
    let (mut sql, mut last) = (Sql::connect(database), 0);
    worker(move || {
        for _ in 0..calls {
            let position = sql
                .call("SELECT pg_logical_emit_message(true, '', '')", &[])
                .number();
            assert!(position > last, "nothing was written");
            last = position;
        }
    })
}

/// Takes a lock of its own, and renews it again and again.
pub fn renewing(mut client: impl Leases + 'static) -> Worker<'static> {
    let name = fresh("lock");
    client.take(&name);
    worker(move || client.renew(&name))
}

/// Takes and unlocks one lock again and again.
pub fn cycling(mut client: impl Locks + 'static, name: String) -> Worker<'static> {
    worker(move || {
        client.take(&name);
        client.unlock(&name);
    })
}
