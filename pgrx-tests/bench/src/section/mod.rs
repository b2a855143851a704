//! The parts of the benchmark. Each starts its own servers, so that none inherits another's work.

mod batches;
mod churn;
mod crowd;
mod endurance;
mod paths;
mod pgbench;
mod rivals;
mod scale;
mod waiting;

use beehive_tests::{Conn, Database, Server};

use crate::options::{Options, Section};
use crate::report::Report;

/// Runs one section, and adds its figures to the report.
pub fn run(section: Section, options: &Options, report: &mut Report) {
    let run = match section {
        Section::Renew => rivals::renew,
        Section::Refuse => rivals::refuse,
        Section::Cycle => rivals::cycle,
        Section::Queue => rivals::queue,
        Section::Heartbeat => batches::heartbeat,
        Section::Bulk => batches::bulk,
        Section::Handover => waiting::handover,
        Section::Idle => waiting::idle,
        Section::Crowd => crowd::run,
        Section::Paths => paths::run,
        Section::Scale => scale::run,
        Section::Churn => churn::run,
        Section::Pgbench => pgbench::run,
        Section::Endurance => endurance::run,
    };
    run(options, report);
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
