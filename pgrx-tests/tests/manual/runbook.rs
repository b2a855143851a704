//! docs/runbook.md on three hosts, once by its commands and once by its SQL.
//!
//! The server's clock shows the page's night, so that each step runs exactly as it is written.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use beehive_tests::{
    Conn, Database, FakeClock, POSTGRES, Process, Server, beehive_program, code_blocks, eventually,
    output_of,
};
use tempfile::TempDir;

use crate::page::{Page, run_as};
use crate::read;

/// 2026-03-13 02:00 UTC.
const TWO_AM: i64 = 1_773_367_200;

/// The job does what the file `disk` says. It is slow to stop, and notes a copy that runs beside it.
const BACKUP: &str = r#"
    exec 9> busy; flock -n 9 || touch twice
    case $(cat disk) in
        full) echo 'writing app.sql' >&2; echo 'No space left on device' >&2; exit 3 ;;
        hangs) trap 'sleep 2; exit 1' TERM; touch hanging; sleep 600 & wait ;;
    esac"#;

struct Night {
    hosts: Vec<Process>,
    /// `sh` or `sql`.
    language: &'static str,
    files: TempDir,
    observer: Conn,
    db: Database,
    _server: Server,
    clock: FakeClock,
}

impl Night {
    fn start(language: &'static str) -> Self {
        let clock = FakeClock::new();
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .expect("a time");
        clock.step(TWO_AM - now.as_secs().cast_signed());
        let builder = Server::builder().clock(&clock).set("fsync", "off");
        let server = builder.set("timezone", "UTC").start();
        let db = server.create_database("app");
        let mut operations = Page::open("docs/operations.md");
        for _ in 0..2 {
            run_as(&db, POSTGRES, &operations.under("Roles"));
        }
        Self {
            hosts: Vec::new(),
            language,
            files: TempDir::new().expect("a directory"),
            observer: db.connect(),
            db,
            _server: server,
            clock,
        }
    }

    /// Steps the clock to a day and time of March.
    fn step_to(&mut self, moment: &str) {
        let sql = format!("SELECT ceil(extract(epoch FROM '2026-03-{moment}Z' - now()))::bigint");
        self.clock.step(self.observer.int(&sql));
    }

    /// Starts `beehive` as the application.
    fn beehive(&self, arguments: &[&str]) -> Process {
        let mut command = self.db.command(beehive_program());
        command.args(arguments).env("PGUSER", "app_march");
        command.current_dir(&self.files);
        Process::start(command)
    }

    fn start_hosts(&mut self) {
        let backup = [
            "cron",
            "--backoff=10ms",
            "--catch-up=1h",
            "backup",
            "30 3 * * *",
        ];
        let backup = [&backup[..], &["--", "sh", "-c", BACKUP]].concat();
        self.hosts = Vec::from_iter((0..3).map(|_| self.beehive(&backup)));
    }

    fn set_disk(&self, state: &str) {
        fs::write(self.files.path().join("disk"), state).expect("write");
    }

    fn has_file(&self, name: &str) -> bool {
        self.files.path().join(name).exists()
    }

    /// What one of a section's blocks prints, for this role.
    #[track_caller]
    fn run(&self, role: &str, heading: &str, language: &str, index: usize) -> String {
        let page = read("docs/runbook.md");
        let section = page.split("\n## ").find(|it| it.starts_with(heading));
        let block = code_blocks(section.expect(heading), language)[index];
        if language == "sql" {
            return run_as(&self.db, role, block);
        }
        let directory = beehive_program().parent().expect("a directory").display();
        let path = format!("{directory}:{}", env::var("PATH").expect("a PATH"));
        let mut shell = self.db.command("sh");
        output_of(
            shell
                .args(["-ec", block])
                .env("PATH", path)
                .env("PGUSER", role),
        )
    }

    /// Takes a section's first step, which needs only the level `monitor`.
    #[track_caller]
    fn look(&self, heading: &str) -> String {
        self.run("exporter", heading, self.language, 0)
    }

    #[track_caller]
    fn change(&self, heading: &str, index: usize) {
        self.run("on_call", heading, self.language, index);
    }

    /// Waits until these are the states of the job's history since a day and time of March.
    #[track_caller]
    fn wait_for_runs(&mut self, since: &str, states: &str) {
        self.observer.wait_until(&format!(
            "SELECT string_agg(state, ' ' ORDER BY scheduled_at, attempt) IS NOT DISTINCT FROM '{states}'
             FROM beehive_job_runs WHERE job = 'backup' AND scheduled_at >= '2026-03-{since}Z'"
        ));
    }
}

#[track_caller]
fn assert_line(output: &str, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(
        output.lines().any(has_all),
        "no line has {words:?}:\n{output}"
    );
}

fn who_held_and_who_waited(night: &mut Night) {
    const HELD: &str = "Who held a lock at 02:14?";
    const WAITED: &str = "Which locks do people wait for?";
    let run = [
        "run",
        "billing",
        "--",
        "sh",
        "-c",
        "echo holding; read line",
    ];
    let node = |process: &Process| format!(":{}:", process.pid());
    let mut first = night.beehive(&run);
    first.until("holding");
    let mut second = night.beehive(&run);
    let (holder, waiter) = (node(&first), node(&second));
    (night.observer)
        .wait_until("SELECT min(requested_at) < now() - interval '1 s' FROM beehive_requests");
    night.step_to("13 02:20");
    assert_line(&night.look(WAITED), &["billing", &waiter]);
    assert_line(&night.run("exporter", HELD, "sql", 0), &[&holder, "|held"]);

    first.send("done");
    second.until("holding");
    let held = night.run("exporter", HELD, "sql", 0);
    assert_line(&held, &[&holder, "|released"]);
    assert!(!held.contains(&waiter), "{held}");
    second.send("done");
    for process in [first, second] {
        process.exits_with(0);
    }
    assert_line(&night.run("exporter", WAITED, "sql", 1), &["billing|1|"]);
}

fn a_failure_is_found_and_run_again(night: &mut Night) {
    night.step_to("13 03:30");
    night.set_disk("full");
    night.start_hosts();
    night.wait_for_runs("13 03:30", "failed failed failed");
    night.step_to("13 08:00");
    let jobs = night.look("What is scheduled?");
    assert_line(&jobs, &["backup", "30 3 * * *", "idle", "failed"]);
    let failures = night.look("What failed last night?");
    assert_line(
        &failures,
        &["2026-03-13", "03:30:00", "failed", "exit code 3"],
    );
    assert_line(&failures, &["writing app.sql"]);
    assert_line(&failures, &["No space left on device"]);

    night.set_disk("fine");
    night.change("Run it again", 0);
    night.wait_for_runs("13 03:30", "failed failed failed succeeded");
}

fn a_pause_skips_a_run(night: &mut Night) {
    night.change("Pause a job", 0);
    night.step_to("14 03:35");
    assert_line(
        &night.look("What is scheduled?"),
        &["backup", "paused", "disk full"],
    );
    night.change("Pause a job", 1);
    night.wait_for_runs("14 03:30", "skipped");
    assert_line(
        &night.look("What is scheduled?"),
        &["backup", "idle", "skipped"],
    );
}

fn a_hung_run_stops_before_the_next_begins(night: &mut Night) {
    const TRIGGER: &str = "SELECT beehive_job_trigger('backup')";
    night.set_disk("hangs");
    night.observer.run(TRIGGER);
    eventually("the run hangs", || night.has_file("hanging"));
    assert_line(&night.look("What is scheduled?"), &["backup", "running"]);
    night.set_disk("fine");
    night.change("Stop a run that hangs", 0);
    night.observer.run(TRIGGER);
    night.wait_for_runs("14 03:30", "skipped cancelled succeeded");
    assert!(!night.has_file("twice"), "two copies ran at once");
}

fn dead_hosts_are_noticed(night: &mut Night) {
    const DOWN: &str = "Are the hosts down?";
    assert_eq!(night.run("exporter", DOWN, "sql", 0), "");
    night.hosts.clear();
    night.step_to("14 12:00");
    assert_line(&night.run("exporter", DOWN, "sql", 0), &["backup|idle|"]);
    night.step_to("16 03:40");
    assert_line(
        &night.look(DOWN),
        &["backup", "overdue", "no host has begun it"],
    );

    night.start_hosts();
    night.wait_for_runs("15 03:30", "missed succeeded");
    assert!(!night.look(DOWN).contains("overdue"));
}

fn follow(language: &'static str) {
    let mut night = Night::start(language);
    who_held_and_who_waited(&mut night);
    a_failure_is_found_and_run_again(&mut night);
    a_pause_skips_a_run(&mut night);
    a_hung_run_stops_before_the_next_begins(&mut night);
    dead_hosts_are_noticed(&mut night);
}

#[test]
fn the_commands_see_an_engineer_through_the_night() {
    follow("sh");
}

#[test]
fn the_sql_sees_an_engineer_through_the_night() {
    follow("sql");
}
