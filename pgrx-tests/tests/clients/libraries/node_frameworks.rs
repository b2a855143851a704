//! The manual's code for node-cron and NestJS, on three replicas of which one is killed.

use std::fs;
use std::os::unix::fs::symlink;

use beehive_tests::checkout::read;
use beehive_tests::{Database, Process, Signal, output_of, signal};
use tempfile::TempDir;

use super::{path, with_clients};

/// The work notes each tick that it is given, and hangs on the very first.
const REPORT: &str = r#"
    import pg from "pg";
    const pool = new pg.Pool();
    async function report(tick: Date) {
      const note = "INSERT INTO reports (tick, pid) VALUES ($1, $2) RETURNING number";
      const { rows } = await pool.query(note, [tick, process.pid]);
      if (rows[0].number === 1) await new Promise(() => {});
    }"#;

const START_NEST: &str = r#"
    import { Module } from "@nestjs/common";
    import { NestFactory } from "@nestjs/core";
    import { ScheduleModule } from "@nestjs/schedule";
    @Module({ imports: [ScheduleModule.forRoot()], providers: [Reports] })
    class Application {}
    await NestFactory.createApplicationContext(Application);"#;

/// Compiles the section's code, ticking every second, into `app/main.mjs`.
fn build(database: &Database, heading: &str, start: &str) -> TempDir {
    let page = read("docs/frameworks.md");
    let (_, section) = (page.split_once(&format!("\n## {heading}\n"))).expect("the section");
    let block = section.split("```").nth(1).expect("an example");
    let (_language, code) = block.split_once('\n').expect("its code");
    let code = code.replace("30 3 * * *", "* * * * * *");

    let project = TempDir::new().expect("a directory");
    let inside = |name| project.path().join(name);
    fs::create_dir_all(inside("app/node_modules")).expect("a directory");
    for (original, link) in [
        ("clients/node/node_modules", "node_modules"),
        ("clients/node", "app/node_modules/beehive-client"),
    ] {
        symlink(path(original), inside(link)).expect("a link");
    }
    let source = format!("{code}{REPORT}{start}\nconsole.log('ready');");
    fs::write(inside("app/main.mts"), source).expect("write");
    let tsc = r#"cd "$0" && node_modules/.bin/tsc --strict --skipLibCheck --module nodenext \
        --target es2022 --lib es2022 --types node --experimentalDecorators --emitDecoratorMetadata \
        app/main.mts"#;
    output_of(with_clients(database, &["sh", "-ec", tsc]).arg(project.path()));
    project
}

fn runs_each_tick_once(heading: &str, start: &str) {
    let database = Database::new();
    let mut admin = database.connect();
    admin.run("CREATE TABLE reports (number serial, tick timestamptz, pid integer)");
    let project = build(&database, heading, start);
    let mut replicas = [(); 3].map(|()| {
        let mut node = database.command("node");
        node.arg(project.path().join("app/main.mjs"));
        Process::start(node)
    });
    for replica in &mut replicas {
        replica.mentions("ready");
    }

    admin.wait_until("SELECT count(*) = 1 FROM reports");
    assert!(signal(
        admin.one("SELECT pid FROM reports"),
        Signal::SIGKILL
    ));
    // This saves waiting for the lease.
    admin.run("SELECT beehive_force_unlock(name) FROM beehive_held_locks");
    admin.wait_until("SELECT count(*) >= 4 FROM reports");

    admin.run("SELECT beehive_job_pause('report')");
    admin.wait_until(
        "SELECT bool_or(state = 'skipped') AND NOT bool_or(state = 'running') FROM beehive_job_runs",
    );
    let job = admin.text("SELECT job, state FROM beehive_schedules");
    assert_eq!(job, "report|paused");
    let attempts = admin.rows(
        "SELECT scheduled_at, state FROM beehive_job_runs WHERE attempt IS NOT NULL ORDER BY 1",
    );
    let reports = admin.rows(
        "SELECT tick, CASE number WHEN 1 THEN 'abandoned' ELSE 'succeeded' END FROM reports ORDER BY 1",
    );
    assert_eq!(attempts, reports);
}

#[test]
fn node_cron() {
    runs_each_tick_once("node-cron", "");
}

#[test]
fn nestjs() {
    runs_each_tick_once("NestJS", START_NEST);
}
