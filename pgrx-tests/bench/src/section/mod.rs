//! The parts of the benchmark. Each starts its own servers, so that none inherits another's work.

mod batches;
mod churn;
mod crowd;
mod endurance;
mod pgbench;
mod rivals;
mod scale;
mod waiting;

use std::fmt;

use beehive_tests::{Conn, Database, Server};
use clap::ValueEnum;

use crate::options::Options;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// Renewing a lease, beside the rivals
    Renew,
    /// Trying for a held lock, beside the rivals
    Refuse,
    /// Acquiring and unlocking, beside the rivals
    Cycle,
    /// 8 clients queueing on one lock, beside etcd
    Queue,
    /// The heartbeat of a node with 10,000 holds
    Heartbeat,
    /// 1,000 names in one call
    Bulk,
    /// The time from an unlock to the waiter's reply
    Handover,
    /// The processor time of 80 blocked callers
    Idle,
    /// Calls on a lock with 1,000 and 10,000 requests or shared holders
    Crowd,
    /// A million locks in one statement, then calls on that table
    Scale,
    /// A million one-off names with a short retention
    Churn,
    /// This program's PostgreSQL client, beside pgbench
    Pgbench,
    /// Ten minutes of renewals
    Endurance,
}

impl Section {
    pub fn run(self, options: &Options, report: &mut Report) {
        let run = match self {
            Self::Renew => rivals::renew,
            Self::Refuse => rivals::refuse,
            Self::Cycle => rivals::cycle,
            Self::Queue => rivals::queue,
            Self::Heartbeat => batches::heartbeat,
            Self::Bulk => batches::bulk,
            Self::Handover => waiting::handover,
            Self::Idle => waiting::idle,
            Self::Crowd => crowd::run,
            Self::Scale => scale::run,
            Self::Churn => churn::run,
            Self::Pgbench => pgbench::run,
            Self::Endurance => endurance::run,
        };
        run(options, report);
    }
}

impl fmt::Display for Section {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        write!(
            out,
            "{}: {}",
            value.get_name(),
            value.get_help().ok_or(fmt::Error)?
        )
    }
}

/// A server with default settings, and a database on it that has beehive.
fn postgres() -> (Server, Database) {
    let server = Server::new();
    let database = server.create_database("bench");
    (server, database)
}

/// The space that beehive takes, in kB.
struct Sizes {
    tables: f64,
    indexes: f64,
}

impl Sizes {
    fn read(conn: &mut Conn) -> Self {
        let [tables, indexes] = ["pg_table_size", "pg_indexes_size"].map(|function| {
            conn.int(&format!(
                "SELECT sum({function}(oid)) FROM pg_class
                 WHERE relnamespace = 'beehive_private'::regnamespace AND relkind = 'r'"
            )) as f64
                / 1024.0
        });
        Self { tables, indexes }
    }
}

/// The most [`Series::growth`](crate::series::Series::growth) that counts as flat.
const FLAT: f64 = 1.25;
