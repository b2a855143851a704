//! `deploy/prometheus` and `docs/monitoring.md`, with the real exporter and promtool.

mod alerts;
mod exporter;
mod jobs;
mod metrics;
mod timeline;
mod warnings;

use beehive_tests::{Database, Server, ServerBuilder, code_blocks};

const PAGE: &str = include_str!("../../../../docs/monitoring.md");
const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");

/// The arguments of a claim whose job has one run due, and then none for years.
const ONE_RUN: &str = "schedule => '0 0 29 feb *', catch_up => '9 years'";

/// The page's blocks of SQL: the role, the warnings, and finding locks.
fn page_sql() -> [&'static str; 3] {
    code_blocks(PAGE, "sql").try_into().expect("three blocks")
}

/// A server with the page's role, whose counters no other test moves. Its database is as the
/// page's variables expect it: `leader` is held. The job `backup` has just succeeded.
fn healthy_server() -> (Server, Database) {
    healthy(Server::builder())
}

fn healthy(builder: ServerBuilder) -> (Server, Database) {
    let server = (builder.set("fsync", "off"))
        .set("max_connections", "20")
        .start();
    let db = server.create_database("app");
    let [create_role, ..] = page_sql();
    let mut conn = db.node("a");
    conn.run(create_role);
    conn.run(&format!(
        "SELECT beehive_acquire('leader', lease => '1 day');
         SELECT beehive_job_finish(name) FROM beehive_job_claim('backup', {ONE_RUN})"
    ));
    (server, db)
}
