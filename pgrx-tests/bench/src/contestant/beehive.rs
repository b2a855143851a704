//! beehive, called as an application would call it.

use std::time::{Duration, SystemTime};

use beehive_tests::Database;

use super::{Leases, Locks, Queues, fresh};
use crate::client::Sql;

const TRY: &str = "SELECT beehive_try_acquire($1, $2, lease => '30 s')";
const ACQUIRE: &str = "SELECT beehive_acquire($1, $2, lease => '30 s')";
const ACQUIRE_ALL: &str = "SELECT beehive_acquire_all($1, $2, lease => '30 s')";
const RENEW: &str = "SELECT beehive_renew($1, $2, lease => '30 s')";
const UNLOCK: &str = "SELECT beehive_unlock($1, $2)";
const HEARTBEAT: &str = "SELECT beehive_heartbeat($1)";
const IS_ASLEEP: &str = "SELECT EXISTS (
    SELECT FROM pg_stat_get_activity($1) WHERE wait_event_type = 'Extension')";

/// From 1970 to 2000, where PostgreSQL's timestamps start.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

pub struct Beehive {
    pub sql: Sql,
    pub node: String,
    /// What the next renewal's expiry must exceed, in microseconds since 2000.
    last_expiry: i64,
}

impl Beehive {
    pub fn connect(database: &Database) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is set") - POSTGRES_EPOCH;
        Self {
            sql: Sql::connect(database),
            node: fresh("node"),
            last_expiry: (now + Duration::from_secs(29)).as_micros() as i64,
        }
    }

    /// Makes the next calls as another node.
    pub fn acting_as(&mut self, node: String) -> &mut Self {
        self.node = node;
        self
    }

    pub fn heartbeat(&mut self) {
        let lost = self.sql.call(HEARTBEAT, &[&self.node]);
        assert!(lost.is_empty_array(), "{} has lost locks", self.node);
    }

    /// Takes `count` free locks, whose names start with `stem`, in one call.
    pub fn take_all(&mut self, stem: &str, count: u32) {
        let names: Vec<_> = (0..count).map(|index| format!("{stem}-{index}")).collect();
        let array = format!("{{{}}}", names.join(","));
        let granted = self.sql.call(ACQUIRE_ALL, &[&array, &self.node]).boolean();
        assert!(granted, "the free locks {stem}-* were refused");
    }

    /// Asks for a held lock, and returns once `observer` has seen the call go to sleep.
    pub fn block_on(&mut self, name: &str, observer: &mut Self) {
        self.sql.send(ACQUIRE, &[name, &self.node]);
        let pid = self.sql.pid().to_string();
        beehive_tests::eventually("the caller is blocked", || {
            // Looking several times between pauses keeps hand-overs frequent enough to measure.
            (0..20).any(|_| observer.sql.call(IS_ASLEEP, &[&pid]).boolean())
        });
    }

    /// Waits for the end of [`Self::block_on`]'s call, and returns the token.
    pub fn wake(&mut self) -> i64 {
        self.sql.receive().number()
    }

    /// Sends an unlock, and runs `meanwhile` before reading the reply.
    pub fn unlock_while<T>(&mut self, name: &str, meanwhile: impl FnOnce() -> T) -> T {
        self.sql.send(UNLOCK, &[name, &self.node]);
        let result = meanwhile();
        self.sql.receive();
        result
    }
}

impl Locks for Beehive {
    fn try_lock(&mut self, name: &str) -> bool {
        self.sql.call(TRY, &[name, &self.node]).boolean()
    }

    fn unlock(&mut self, name: &str) {
        self.sql.call(UNLOCK, &[name, &self.node]);
    }
}

impl Leases for Beehive {
    fn renew(&mut self, name: &str) {
        let expiry = self.sql.call(RENEW, &[name, &self.node]).number();
        assert!(
            expiry > self.last_expiry,
            "renewing {name} did not move its expiry"
        );
        self.last_expiry = expiry;
    }
}

impl Queues for Beehive {
    fn wait_for(&mut self, name: &str) -> Option<i64> {
        Some(self.sql.call(ACQUIRE, &[name, &self.node]).number())
    }
}
