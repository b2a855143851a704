//! `beehive cron`.

use std::process::Command;

use beehive_tests::{
    Database, Process, Server, Signal, beehive_program, eventually, signal, together,
};

use super::assert_exit;
use crate::wait_for_renewal;

/// A schedule with exactly one run due, and no other for years.
pub const LEAP_DAY: &str = "0 0 29 feb *";
const EVERY_SECOND: &str = "* * * * * *";

pub const ATTEMPTS: &str = "SELECT attempt, state, error FROM beehive_job_runs ORDER BY attempt";

/// `beehive cron OPTIONS backup SCHEDULE -- sh -c SCRIPT`, with the options split at spaces.
pub fn cron(database: &Database, options: &str, schedule: &str, script: &str) -> Command {
    let mut command = database.command(beehive_program());
    command.args(["cron", "--catch-up=9years"]);
    command.args(options.split_whitespace());
    command.args(["backup", schedule, "--", "sh", "-c", script]);
    command
}

pub fn once(database: &Database, options: &str, script: &str) -> Process {
    let options = format!("--once --backoff=100ms {options}");
    Process::start(cron(database, &options, LEAP_DAY, script))
}

#[test]
fn one_of_five_hosts_runs_what_is_due_and_the_others_exit_quietly() {
    let database = Database::new();
    let script = "echo $BEEHIVE_SCHEDULED_AT $BEEHIVE_ATTEMPT $((BEEHIVE_TOKEN > 0))";
    let host = |_| once(&database, "--time-zone Europe/Berlin", script).exits_with(0);
    let said = together(5, host).concat();
    assert!(
        said.len() == 1 && said[0].ends_with("-02-28T23:00:00+00:00 1 1"),
        "{said:?}"
    );
    assert_eq!(host(5), [""; 0]);
    assert_eq!(database.connect().rows(ATTEMPTS), ["1|succeeded|NULL"]);
}

#[test]
fn once_waits_for_its_retries_and_exits_as_the_last_attempt_did() {
    for (succeeds_at, code, last) in [
        (3, 0, "3|succeeded|NULL"),
        (4, 7, "3|failed|exit code 7\nno 3"),
    ] {
        let database = Database::new();
        let script = format!(
            "[ $BEEHIVE_ATTEMPT = {succeeds_at} ] || {{ echo no $BEEHIVE_ATTEMPT >&2; exit 7; }}"
        );
        let said = once(&database, "", &script).exits_with(code);
        assert!(said.contains(&"no 2".into()), "{said:?}");
        let failures = ["1|failed|exit code 7\nno 1", "2|failed|exit code 7\nno 2"];
        assert_eq!(
            database.connect().rows(ATTEMPTS),
            [failures[0], failures[1], last]
        );
    }
}

#[test]
fn once_leaves_a_run_to_the_host_that_has_taken_over_its_retry() {
    let database = Database::new();
    let command = cron(&database, "--once --backoff=1h", LEAP_DAY, "exit 1");
    let mut first = Process::start(command);
    first.expect("beehive: attempt 1");
    eventually("the second host's shorter backoff is over", || {
        once(&database, "", "echo ran").exits_with(0) == ["ran"]
    });
    first.exits_with(0);
    let attempts = ["1|failed|exit code 1", "2|succeeded|NULL"];
    assert_eq!(database.connect().rows(ATTEMPTS), attempts);
}

#[test]
fn once_does_not_wait_for_the_retry_of_a_paused_job() {
    let database = Database::new();
    let mut host = once(&database, "", "echo ready; read -r _; exit 7");
    host.expect("ready");
    database.connect().run("SELECT beehive_job_pause('backup')");
    host.send("");
    host.exits_with(7);
}

#[test]
fn once_ends_although_runs_fall_due_faster_than_the_command_ends() {
    let database = Database::new();
    let command = cron(&database, "--once", EVERY_SECOND, "echo ran; sleep 1.5");
    assert_eq!(Process::start(command).exits_with(0), ["ran"]);
}

#[test]
fn the_end_of_a_long_or_binary_error_output_is_recorded_in_any_encoding() {
    for (encoding, end) in [
        ("UTF8", "99999\n\u{fffd}€ 'end'"),
        ("LATIN1", "99999\n?? 'end'"),
    ] {
        let database =
            Database::without_extension(&format!("ENCODING {encoding} TEMPLATE template0"));
        let mut admin = database.connect();
        admin.run("CREATE EXTENSION beehive");
        let script = r#"seq 99999 >&2; printf "\0\377€ 'end'" >&2; exit 3"#;
        let said = once(&database, "--max-attempts=1", script).exits_with(3);
        assert_eq!(said[..2], ["1", "2"]);
        assert_eq!(said[99_998], "99999");
        let error = admin.text("SELECT error FROM beehive_job_runs");
        assert!(
            error.starts_with("exit code 3\n") && error.ends_with(end),
            "{error}"
        );
        assert!((1900..2100).contains(&error.len()), "{}", error.len());
    }
}

#[test]
fn an_attempt_is_renewed_and_is_stopped_when_its_lock_is_lost() {
    let database = Database::new();
    let mut admin = database.connect();
    let mut run = once(
        &database,
        "--lease=10s --max-attempts=1",
        "echo token $BEEHIVE_TOKEN; read -r _",
    );
    wait_for_renewal(&mut admin, run.expect("token").parse().unwrap());
    admin.run("SELECT beehive_force_unlock(name) FROM beehive_held_locks");
    let said = run.exits_with(69).concat();
    assert!(said.contains("lost the lock"), "{said}");
    assert_eq!(
        admin.text("SELECT state FROM beehive_job_runs"),
        "abandoned"
    );
}

#[test]
fn it_keeps_running_through_a_restart_and_runs_nothing_twice() {
    let mut server = Server::builder().set("fsync", "off").start();
    let database = server.create_database("app");
    // With one attempt, a command that the final SIGTERM cuts short is not run again.
    let (options, script) = ("--max-attempts=1", "echo ran $BEEHIVE_SCHEDULED_AT");
    let hosts = [(); 2].map(|()| Process::start(cron(&database, options, EVERY_SECOND, script)));
    database.connect().wait_until(
        "SELECT (SELECT count(*) = 2 FROM pg_stat_activity WHERE application_name = 'beehive')
            AND (SELECT count(*) >= 2 FROM beehive_job_runs WHERE state = 'succeeded')",
    );
    server.restart();
    database.connect().wait_until(
        "SELECT count(*) >= 2 FROM beehive_job_runs
         WHERE state = 'succeeded' AND started_at > pg_postmaster_start_time()",
    );

    let mut runs = Vec::new();
    for host in hosts {
        signal(host.pid(), Signal::SIGTERM);
        runs.extend(
            host.exits_with(0)
                .into_iter()
                .filter(|line| line.starts_with("ran")),
        );
    }
    runs.sort();
    assert!(
        runs.len() >= 4 && runs.windows(2).all(|pair| pair[0] != pair[1]),
        "{runs:?}"
    );
}

#[test]
fn sigterm_reaches_a_running_command_whose_end_is_recorded_before_cron_exits() {
    let database = Database::new();
    let script = "trap 'echo cut short >&2; exit 9' TERM; echo ready; read -r _";
    let mut host = Process::start(cron(&database, "", LEAP_DAY, script));
    host.expect("ready");
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
    let attempts = database.connect().rows(ATTEMPTS);
    assert_eq!(attempts, ["1|interrupted|exit code 9\ncut short"]);
}

#[test]
fn a_bad_schedule_or_zone_ends_it_with_the_cause() {
    let database = Database::new();
    assert_exit(cron(&database, "", "61 * * * *", "true"), 125, "61");
    let misspelt = cron(&database, "--time-zone Europe/Berlim", LEAP_DAY, "true");
    assert_exit(misspelt, 125, "Europe/Berlim");
}

/// A daily schedule whose run is this far ahead of the server's clock.
fn daily_in(database: &Database, interval: &str) -> String {
    database.connect().text(&format!(
        "SELECT to_char(timezone('UTC', now() + '{interval}'), 'SS MI HH24 * * *')"
    ))
}

fn once_within_an_hour(database: &Database, schedule: &str) -> Vec<String> {
    let mut command = database.command(beehive_program());
    command.args(["cron", "--once", "backup", schedule, "--", "echo", "ran"]);
    Process::start(command).exits_with(0)
}

#[test]
fn once_waits_for_a_run_that_is_seconds_away() {
    let database = Database::new();
    let said = once_within_an_hour(&database, &daily_in(&database, "3 s"));
    assert_eq!(said, ["ran"]);
    let is_on_time = "SELECT started_at >= scheduled_at FROM beehive_job_runs";
    assert!(database.connect().is(is_on_time));
}

#[test]
fn once_says_when_the_next_run_is_if_none_was_due() {
    let database = Database::new();
    let said = once_within_an_hour(&database, &daily_in(&database, "2 h"));
    assert!(
        said.len() == 1 && said[0].contains("The next is at 2"),
        "{said:?}"
    );
}

#[test]
fn it_waits_for_a_server_that_is_down_at_its_start_but_not_for_a_wrong_role() {
    let mut server = Server::builder().set("fsync", "off").start();
    let database = server.create_database("app");
    let mistaken = cron(&database, "--dbname user=nobody", LEAP_DAY, "true");
    assert_exit(mistaken, 125, "nobody");

    server.stop_immediately();
    let mut host = Process::start(cron(&database, "", LEAP_DAY, "echo ran"));
    host.expect("beehive: trying again:");
    server.start();
    host.expect("ran");
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
}

#[test]
fn it_goes_on_although_nobody_reads_its_standard_error() {
    let database = Database::new();
    let (_unread, writer) = std::io::pipe().unwrap();
    let script = "seq 99999 >&2; exit 1";
    let mut command = cron(&database, "--backoff=0s", LEAP_DAY, script);
    let child = command.stderr(writer).spawn().unwrap();
    let host = Process::adopt(child, std::io::sink(), std::io::empty());
    (database.connect())
        .wait_until("SELECT count(*) = 3 FROM beehive_job_runs WHERE error LIKE '%99999'");
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
}
