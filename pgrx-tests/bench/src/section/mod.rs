//! The parts of the benchmark. Each starts its own servers, so that none inherits another's work.

mod bulk;
mod churn;
mod clients;
mod contention;
mod crontab;
mod crowd;
mod fleet;
mod following;
mod handover;
mod history;
mod idle_jobs;
mod isolation;
mod nodes;
mod paths;
mod pgbench;
mod renewal;
mod rivals;
mod scale;
mod schedules;
mod shards;
mod snapshot;
mod waiters;

use beehive_tests::{Conn, Database, Server, ServerBuilder};

use crate::options::{Options, Section};
use crate::report::{Question, Report};

/// Runs one section, and adds its figures to the report.
pub fn run(section: Section, options: &Options, report: &mut Report) {
    let run = match section {
        Section::Renew => renewal::alone,
        Section::Standby => renewal::with_standby,
        Section::Refuse => rivals::refuse,
        Section::Cycle => rivals::cycle,
        Section::Queue => rivals::queue,
        Section::Snapshot => snapshot::run,
        Section::Bulk => bulk::run,
        Section::Handover => handover::run,
        Section::Isolation => isolation::run,
        Section::Waiters => waiters::run,
        Section::Crowd => crowd::run,
        Section::Paths => paths::run,
        Section::Scale => scale::run,
        Section::Churn => churn::run,
        Section::History => history::run,
        Section::Clients => clients::run,
        Section::Contention => contention::run,
        Section::Nodes => nodes::run,
        Section::Follow => following::follow,
        Section::Balance => shards::run,
        Section::Schedules => schedules::run,
        Section::Crontab => crontab::run,
        Section::Pgbench => pgbench::run,
    };
    report.begin(section.name());
    report.under(question_of(section));
    run(options, report);
}

/// Where a section's figures go, until it calls [`Report::under`] itself.
fn question_of(section: Section) -> Question {
    use Section::*;
    match section {
        Renew | Refuse | Cycle | Queue | Handover | Bulk => Question::Speed,
        Standby => Question::Standby,
        Churn | History => Question::Cost,
        Snapshot | Isolation => Question::Busy,
        Scale | Crowd | Waiters | Contention | Nodes => Question::Scale,
        Pgbench => Question::Method,
        _ => Question::Features,
    }
}

/// A server for comparing two times, where a flush in both would hide a cost that grows.
fn unflushed() -> ServerBuilder {
    Server::builder().set("fsync", "off")
}

/// Evaluates an SQL condition, which must hold, for each `n` from 1 to `count`, on the server.
fn for_each_number(conn: &mut Conn, count: u32, condition: &str) {
    conn.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{count} LOOP
             ASSERT {condition};
             IF n % 100 = 0 THEN COMMIT; END IF;
         END LOOP; END $$"
    ));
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
