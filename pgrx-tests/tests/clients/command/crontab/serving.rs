//! One daemon: many lines at once, their output, and edits of the file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use beehive_tests::{Database, FakeClock, Process, Sandbox, Server, Signal, eventually, signal};

use super::{crontab, stop};
use crate::command::assert_exit;
use crate::relay::Relay;

const JOBS: &str = "SELECT job FROM beehive_schedules ORDER BY job";

/// A line with exactly one run due, and no other for years.
fn due(comment: &str, command: &str) -> String {
    format!("# beehive: {comment} --catch-up 9years\n0 0 29 feb * {command}\n")
}

/// A command that lasts until the sandbox has a file of that name.
fn until(sandbox: &Sandbox, file: &str) -> String {
    let directory = sandbox.dir().display();
    format!("echo began; while [ -d {directory} -a ! -e {directory}/{file} ]; do sleep 0.2; done")
}

#[test]
fn many_lines_run_at_once_on_one_connection_and_stop_when_the_daemon_is_killed() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let lines = (0..20).map(|it| due(&format!("job-{it}"), "echo pid $$; exec sleep 1000"));
    let daemon = crontab(
        &database,
        "",
        &sandbox.write("crontab", &String::from_iter(lines)),
    );
    // Twenty attempts need more files than this.
    let mut command = database.command("prlimit");
    command
        .arg("--nofile=40:")
        .arg(daemon.get_program())
        .args(daemon.get_args());
    let mut host = Process::start(command);
    let pids = Vec::from_iter((0..20).map(|it| host.expect(&format!("job-{it}: pid"))));
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'beehive'";
    assert_eq!(database.connect().int(connections), 1);
    drop(host);
    eventually("the programs have gone", || {
        pids.iter()
            .all(|pid| !fs::exists(format!("/proc/{pid}")).unwrap())
    });
}

#[test]
fn a_line_gets_one_attempt_unless_it_asks_and_its_output_is_marked() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let text = due(
        "plain",
        r"echo out; printf 'a\033[2J\342\200\256\tb\nend' >&2; exit 3",
    ) + &due(
        "keen --max-attempts 2 --backoff 0s",
        "exit $BEEHIVE_ATTEMPT",
    );
    let host = Process::start(crontab(&database, "", &sandbox.write("crontab", &text)));
    let mut admin = database.connect();
    admin.wait_until("SELECT count(*) = 3 FROM beehive_job_runs WHERE state = 'failed'");
    let said = stop(host);
    let marked = Vec::from_iter(said.iter().filter_map(|it| it.strip_prefix("plain: ")));
    assert_eq!(marked, ["out", "a\\u{1b}[2J\\u{202e}\tb", "end"]);
    let errors = admin.rows("SELECT job, left(error, 15) FROM beehive_job_runs ORDER BY 1, 2");
    assert_eq!(
        errors,
        [
            "keen|exit code 1",
            "keen|exit code 2",
            "plain|exit code 3\nout"
        ]
    );
}

#[test]
fn mail_shows_no_password_and_what_sendmail_refuses_is_logged() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let sendmail = sandbox.write("sendmail", "#!/bin/sh\ncat >>\"$0.got\"; exit 75\n");
    fs::set_permissions(sendmail, Permissions::from_mode(0o755)).unwrap();
    let text = "MAILTO=ann\nPW=secret\n".to_owned()
        + &due("quiet", "-n echo fine")
        + &due("loud", "-n echo bad; false");
    let mut command = crontab(&database, "", &sandbox.write("crontab", &text));
    command.env("PATH", sandbox.dir());
    let mut host = Process::start(command);
    host.mentions("cannot mail the output of \"loud\"");
    host.expect("loud: bad");
    stop(host);
    let mail = fs::read_to_string(sandbox.dir().join("sendmail.got")).unwrap();
    assert!(
        mail.ends_with("\n\nbad\n") && !mail.contains("secret") && !mail.contains("fine"),
        "{mail}"
    );
}

#[test]
fn an_edit_is_taken_up_a_broken_one_is_not_and_a_removed_line_is_retired_once_it_has_ended() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let text =
        due("busy", &until(&sandbox, "go")) + &due("idle", "echo old") + "@reboot echo booted\n";
    let mut host = Process::start(crontab(&database, "", &sandbox.write("crontab", &text)));
    let mut admin = database.connect();
    host.expect("busy: began");
    host.expect("idle: old");
    signal(host.pid(), Signal::SIGHUP);
    host.expect("beehive: read crontab again: 2 jobs");

    sandbox.write("crontab", &(due("idle", "echo new") + "61 * * * * true\n"));
    host.mentions("line 3: ");
    admin.run("SELECT beehive_job_trigger('idle')");
    host.expect("idle: old");

    sandbox.write("crontab", "");
    eventually("the idle job is retired", || admin.rows(JOBS) == ["busy"]);
    sandbox.write("go", "");
    eventually("the other is too", || admin.rows(JOBS).is_empty());
    assert!(admin.is("SELECT bool_and(state = 'succeeded') FROM beehive_job_runs"));

    sandbox.write("crontab", &due("added", "echo ran"));
    host.expect("added: ran");
    assert_eq!(
        stop(host)
            .iter()
            .filter(|it| it.ends_with(": booted"))
            .count(),
        1
    );
}

#[test]
fn a_line_that_was_removed_while_no_daemon_ran_is_retired_after_five_minutes() {
    let (clock, sandbox) = (FakeClock::new(), Sandbox::new());
    let server = Server::builder().set("fsync", "off").clock(&clock).start();
    let database = server.create_database("app");
    let mut admin = database.connect();
    let claim = |job: &str, source: &str| {
        let call = format!("SELECT beehive_job_claim('{job}', '0 0 29 2 *', source => '{source}')");
        database.connect().run(&call);
    };
    claim("removed", "crontab");
    claim("foreign", "other");
    clock.step(301);
    claim("newer", "crontab");
    claim("shared", "other");
    let mut host = Process::start(crontab(
        &database,
        "",
        &sandbox.write("crontab", &due("shared", "true")),
    ));
    host.mentions("the crontab \"other\" has the job \"shared\" too");
    assert_eq!(admin.rows(JOBS), ["foreign", "newer", "shared"]);
    stop(host);
}

#[test]
fn a_line_that_the_server_refuses_does_not_keep_the_others_from_running() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    // A zone that is newer than the server's list.
    fs::create_dir(sandbox.dir().join("Mars")).unwrap();
    fs::copy("/usr/share/zoneinfo/UTC", sandbox.dir().join("Mars/Base")).unwrap();
    let daemon = |text: &str| {
        let mut command = crontab(&database, "", &sandbox.write("crontab", text));
        command.env("TZDIR", sandbox.dir());
        command
    };
    let refused = due("far -z Mars/Base", "true");
    assert_exit(daemon(&refused), 125, "Mars/Base");
    let mut host = Process::start(daemon(
        &(due("a", "echo ran") + &refused + &due("b", "echo ran")),
    ));
    host.expect("a: ran");
    host.expect("b: ran");
    host.mentions("cannot claim \"far\"");
    stop(host);
}

#[test]
fn a_line_has_its_quoted_blanks_and_none_of_the_daemons_open_files() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let text = "A=' a '\n".to_owned() + &due("job", r#"echo "[$A]" $(ls /proc/self/fd)"#);
    let daemon = crontab(&database, "", &sandbox.write("crontab", &text));
    let mut command = database.command("sh");
    command.args(["-c", r#"exec "$@" 7</dev/null"#, "sh"]);
    command.arg(daemon.get_program()).args(daemon.get_args());
    assert_eq!(Process::start(command).expect("job:"), "[ a ] 0 1 2 3");
}

#[test]
fn each_line_drains_for_its_own_time() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let text =
        due("long", &until(&sandbox, "go")) + &due("short --drain 0s", &until(&sandbox, "never"));
    let mut host = Process::start(crontab(
        &database,
        "--drain 1h",
        &sandbox.write("crontab", &text),
    ));
    host.expect("long: began");
    host.expect("short: began");
    signal(host.pid(), Signal::SIGTERM);
    host.mentions("\"short\" was interrupted");
    sandbox.write("go", "");
    host.exits_with(0);
    let states = database
        .connect()
        .rows("SELECT state FROM beehive_job_runs ORDER BY job");
    assert_eq!(states, ["succeeded", "interrupted"]);
}

#[test]
fn it_starts_and_reloads_without_a_server_and_runs_the_lines_for_the_start() {
    let mut server = Server::builder().set("fsync", "off").start();
    let (database, sandbox) = (server.create_database("app"), Sandbox::new());
    server.stop_immediately();
    let file = sandbox.write(
        "crontab",
        &("# beehive: boot\n@reboot echo up\n".to_owned() + &due("a", "true")),
    );
    let mut host = Process::start(crontab(&database, "", &file));
    host.expect("boot: up");
    host.expect("beehive: trying again:");
    sandbox.write("crontab", &due("b", "echo ran"));
    host.expect("beehive: read crontab again:");
    server.start();
    host.expect("b: ran");
    stop(host);
}

#[test]
fn a_line_whose_home_is_missing_fails_and_is_mailed_about() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let sendmail = sandbox.write("sendmail", "#!/bin/sh\n{ pwd; cat; } >\"$0.got\"\n");
    fs::set_permissions(sendmail, Permissions::from_mode(0o755)).unwrap();
    let text = format!("MAILTO=ann\nHOME={}/gone\n", sandbox.dir().display()) + &due("job", "pwd");
    let mut command = crontab(&database, "", &sandbox.write("crontab", &text));
    command.env("PATH", sandbox.dir());
    let mut host = Process::start(command);
    host.mentions("failed: exit code 126");
    stop(host);
    let mail = fs::read_to_string(sandbox.dir().join("sendmail.got")).unwrap();
    let cause = "\n\ncannot enter the crontab's HOME: No such file or directory\n";
    assert!(mail.starts_with("/\n") && mail.ends_with(cause), "{mail}");
}

#[test]
fn a_daemon_that_the_server_refuses_runs_no_line_for_the_start() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let file = sandbox.write("crontab", "@reboot echo booted\n@daily true\n");
    let said = Process::start(crontab(&database, "--dbname user=nobody", &file)).exits_with(125);
    assert!(said.len() == 1 && said[0].contains("nobody"), "{said:?}");
}

#[test]
fn a_run_whose_grant_never_arrived_is_given_back_at_the_end() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let relay = Relay::to(&database);
    relay.lose_replies_of_any(&["beehive_job_claim", "beehive_token"], usize::MAX);
    let file = sandbox.write("crontab", &due("job", "true"));
    let mut host = Process::start(crontab(&relay.database, "", &file));
    host.expect("beehive: trying again:");
    stop(host);
    let states = database
        .connect()
        .rows("SELECT state FROM beehive_job_runs");
    assert_eq!(states, ["interrupted"]);
}

#[test]
fn a_recalls_reason_cannot_forge_a_line_of_the_log() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let file = sandbox.write("crontab", &due("job", &until(&sandbox, "never")));
    let mut host = Process::start(crontab(&database, "", &file));
    host.expect("job: began");
    (database.connect())
        .run("SELECT beehive_recall(name, reason => 'a\njob: \u{202e}b') FROM beehive_held_locks");
    host.mentions(r"a\njob: \u{202e}b");
    stop(host);
}
