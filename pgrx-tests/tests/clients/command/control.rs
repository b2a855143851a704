//! `beehive status`, `jobs`, `job` and `recall`.

use std::process::Command;

use beehive_tests::{Database, Process, Signal, beehive_program, literal, output_of, signal};

use super::assert_exit;
use super::cron::{LEAP_DAY, cron, once};

/// `beehive ARGUMENTS`, with the arguments split at spaces.
fn beehive(database: &Database, arguments: &str) -> Command {
    let mut command = database.command(beehive_program());
    command.args(arguments.split(' '));
    command
}

fn printed(database: &Database, arguments: &str) -> String {
    output_of(&mut beehive(database, arguments))
}

/// The value at a path such as `holds,0,name`, as the server reads the JSON.
fn in_json(database: &Database, arguments: &str, path: &str) -> String {
    let json = literal(&printed(database, arguments));
    (database.connect()).text(&format!("SELECT {json}::json #>> '{{{path}}}'"))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn status_aligns_holders_and_waiters_and_keeps_their_names_as_text() {
    let database = Database::new();
    assert_eq!(printed(&database, "status"), "No lock is held.");
    database.connect().run(
        r"SELECT beehive_acquire('a/日本語', 'web-1', lease => '2 h', description => 'import'),
                 beehive_request('a/日本語', 'web-2'),
                 beehive_acquire(E'a%\x1b[2J\n\u009b\u202e', 'web-3'),
                 beehive_acquire('b', 'web-4')",
    );
    let table = printed(&database, "status a/");
    let lines = Vec::from_iter(table.lines());
    assert_eq!(lines.len(), 3, "{table}");
    assert!(
        lines[0].starts_with("LOCK      STATE       MODE"),
        "{table}"
    );
    assert!(
        lines[1].starts_with("a/日本語  held        exclusive  web-1"),
        "{table}"
    );
    assert!(
        lines[2].starts_with("a/日本語  waiting #1  exclusive  web-2"),
        "{table}"
    );
    assert_has(lines[1], &["  in ", " h", "import"]);

    let table = printed(&database, "status a%");
    assert_has(&table, &[r"a%\u{1b}[2J\n\u{9b}\u{202e}"]);
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(printed(&database, "status --json a%").is_ascii());
    let name = in_json(&database, "status --json a%", "holds,0,name");
    assert_eq!(name, "a%\x1b[2J\n\u{9b}\u{202e}");
    assert_eq!(
        in_json(&database, "status --json", "requests,0,node"),
        "web-2"
    );
    assert_exit(beehive(&database, "status c"), 1, "nobody holds");
}

#[test]
fn a_failed_run_is_found_with_its_error_and_run_again_by_its_printed_time() {
    let database = Database::new();
    let script = r"printf 'copying\n\033[31mdisk full\n' >&2; exit 3";
    once(&database, "--max-attempts=1", script).exits_with(3);
    let gist = r"exit code 3: \u{1b}[31mdisk full";
    assert_has(
        &printed(&database, "jobs"),
        &["backup", LEAP_DAY, "failed", gist],
    );
    let runs = output_of(beehive(&database, "jobs backup").env("PGTZ", "Asia/Kolkata"));
    assert_has(&runs, &[gist, "\n  copying\n"]);
    assert!(!runs.contains('\x1b'), "{runs:?}");
    assert_eq!(
        in_json(&database, "jobs --json backup", "runs,0,state"),
        "failed"
    );
    assert_eq!(
        in_json(&database, "jobs --json", "schedules,0,job"),
        "backup"
    );

    let script = "echo ran $BEEHIVE_SCHEDULED_AT";
    let mut host = Process::start(cron(&database, "--max-attempts=1", LEAP_DAY, script));
    let run = runs.split_whitespace().find(|it| it.ends_with("+05:30"));
    printed(&database, &format!("job trigger backup {}", run.unwrap()));
    assert_has(&host.expect("ran"), &["-02-29T"]);
    // By now the host is idle, and has only its look for triggers to wake it.
    let mut admin = database.connect();
    admin.wait_until(
        "SELECT bool_or(query LIKE 'SELECT to_json(beehive_job_triggered%')
                      FROM pg_stat_activity WHERE datname = current_database()",
    );
    assert_has(&printed(&database, "job trigger backup"), &["backup@"]);
    host.expect("ran");
    admin.wait_until("SELECT count(*) = 2 FROM beehive_job_runs WHERE state = 'succeeded'");
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
    let latest = printed(&database, "jobs backup --limit 2");
    assert!(!latest.contains("disk full"), "{latest}");
}

#[test]
fn a_job_is_paused_resumed_and_cancelled() {
    let database = Database::new();
    let mut host = once(&database, "", "echo ready; read -r _");
    host.expect("ready");
    assert_has(
        &printed(&database, "job pause backup --reason migrating"),
        &["Paused"],
    );
    assert_has(&printed(&database, "job pause backup"), &["already"]);
    assert_has(&printed(&database, "jobs"), &["paused", "migrating"]);
    assert_has(&printed(&database, "job resume backup"), &["Resumed"]);
    assert_has(&printed(&database, "job resume backup"), &["not paused"]);

    printed(&database, "job cancel backup --reason hung");
    host.mentions("hung");
    host.exits_with(69);
    assert_has(&printed(&database, "jobs backup"), &["cancelled", "hung"]);
    assert_exit(beehive(&database, "job cancel backup"), 1, "no attempt");
    assert_exit(beehive(&database, "job trigger backup soon"), 125, "soon");
    for action in [
        "jobs",
        "jobs --json",
        "job pause",
        "job resume",
        "job trigger",
        "job cancel",
    ] {
        let mistyped = beehive(&database, &format!("{action} bakcup"));
        assert_exit(mistyped, 1, "there is no job \"bakcup\"");
    }
}

#[test]
fn recall_takes_the_holds_that_it_is_told_to() {
    let database = Database::new();
    let mut admin = database.connect();
    let nodes = ["a", "b", "c", "d"];
    let tokens = nodes.map(|node| {
        admin.int(&format!(
            "SELECT beehive_acquire('x', '{node}', shared => true)"
        ))
    });
    assert_exit(beehive(&database, "recall y"), 1, "nobody holds \"y\"");
    assert_exit(
        beehive(&database, "recall x --node e"),
        1,
        "not by that node",
    );

    printed(&database, "recall x --node a --reason stuck");
    printed(&database, &format!("recall x --token {}", tokens[1]));
    let refusal = admin.fails("SELECT beehive_renew('x', 'a')", "55000");
    assert_has(&format!("{refusal:?}"), &["stuck"]);
    admin.fails("SELECT beehive_renew('x', 'b')", "55000");
    admin.run("SELECT beehive_renew('x', 'c')");
    assert_eq!(printed(&database, "status").matches("recalled").count(), 2);
    printed(&database, "recall x");
    admin.fails("SELECT beehive_renew('x', 'd')", "55000");
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let database = Database::new();
    for arguments in ["status", "jobs --json", "man", "completions bash"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = beehive(&database, arguments)
            .stdout(writer)
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}
