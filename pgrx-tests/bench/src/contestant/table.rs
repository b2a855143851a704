//! The lease table that applications write for themselves, in its fastest form: one `UPDATE` a call.

use beehive_tests::Database;

use super::{Leases, Locks, fresh};
use crate::client::Sql;

const CREATE: &str = "CREATE TABLE leases (
    name text PRIMARY KEY, holder text, expires_at timestamptz NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 50)";
const INSERT: &str = "INSERT INTO leases (name) VALUES ($1) ON CONFLICT DO NOTHING";
const TRY: &str = "UPDATE leases SET holder = $2, expires_at = now() + interval '30 s'
    WHERE name = $1 AND (holder = $2 OR expires_at <= now())";
const RENEW: &str = "UPDATE leases SET expires_at = now() + interval '30 s'
    WHERE name = $1 AND holder = $2";
const UNLOCK: &str = "UPDATE leases SET holder = NULL, expires_at = '-infinity'
    WHERE name = $1 AND holder = $2";

pub struct LeaseTable {
    sql: Sql,
    holder: String,
    /// The name whose row this client last made sure of. Real clients remember that too.
    inserted: String,
}

impl LeaseTable {
    pub fn create(database: &Database) {
        database.connect().run(CREATE);
    }

    pub fn connect(database: &Database) -> Self {
        Self {
            sql: Sql::connect(database),
            holder: fresh("node"),
            inserted: String::new(),
        }
    }

    fn update(&mut self, statement: &'static str, name: &str) -> bool {
        self.sql.call(statement, &[name, &self.holder]).rows == 1
    }
}

impl Locks for LeaseTable {
    fn try_lock(&mut self, name: &str) -> bool {
        if self.inserted != name {
            self.sql.call(INSERT, &[name]);
            self.inserted = name.to_owned();
        }
        self.update(TRY, name)
    }

    fn unlock(&mut self, name: &str) {
        assert!(self.update(UNLOCK, name), "{name} was lost");
    }
}

impl Leases for LeaseTable {
    fn renew(&mut self, name: &str) {
        assert!(self.update(RENEW, name), "{name} was lost");
    }
}
