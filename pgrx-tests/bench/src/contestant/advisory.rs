//! PostgreSQL's advisory locks, which have no lease and do not survive their connection.

use beehive_tests::Database;

use super::{Locks, Queues};
use crate::client::Sql;

const TRY: &str = "SELECT pg_try_advisory_lock(hashtextextended($1, 0))";
const LOCK: &str = "SELECT pg_advisory_lock(hashtextextended($1, 0))";
const UNLOCK: &str = "SELECT pg_advisory_unlock(hashtextextended($1, 0))";

pub struct Advisory(pub Sql);

impl Advisory {
    pub fn connect(database: &Database) -> Self {
        Self(Sql::connect(database))
    }
}

impl Locks for Advisory {
    fn try_lock(&mut self, name: &str) -> bool {
        self.0.call(TRY, &[name]).boolean()
    }

    fn unlock(&mut self, name: &str) {
        assert!(self.0.call(UNLOCK, &[name]).boolean(), "{name} was lost");
    }
}

impl Queues for Advisory {
    fn wait_for(&mut self, name: &str) -> Option<i64> {
        self.0.call(LOCK, &[name]);
        None
    }
}
