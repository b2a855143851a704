//! `beehive run` as a wrapper: streams, exit codes and signals.

use std::fs;

use beehive_tests::{Database, Process, Signal, beehive_program, eventually, signal};
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use super::{assert_exit, beehive, start};
use crate::{assert_nothing_left, wait_for_queue};

#[test]
fn the_standard_streams_and_the_exit_code_pass_through_and_nothing_is_added() {
    let database = Database::new();
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, b"in \xff\0").unwrap();
    let output = beehive(&database, "run x", "cat; echo err >&2; exit 7")
        .stdin(input.reopen().unwrap())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(output.stdout, b"in \xff\0");
    assert_eq!(output.stderr, b"err\n");
    assert_nothing_left(&mut database.connect());
}

#[test]
fn names_and_arguments_stay_text() {
    let (database, name) = (Database::new(), "o'clock; \"$1\" \\ größe");
    let mut command = database.command(beehive_program());
    command.args([
        "run", name, "--", "printf", "[%s]", "--", "a b", "", "--lease", "$HOME",
    ]);
    assert_exit(command, 0, "[--][a b][][--lease][$HOME]");
    let known = database.connect().text("SELECT name FROM beehive_locks");
    assert_eq!(known, name);
}

#[test]
fn the_command_inherits_no_descriptor_and_no_signal_setting_of_beehives() {
    let database = Database::new();
    let script = "ls /proc/$$/fd; grep '^Sig[BI]' /proc/self/status";
    let mut bare = database.command("sh");
    bare.args(["-c", script]);
    // The C library's posix_spawn leaves its own two real-time signals ignored.
    let standard = |lines: Vec<String>| {
        let cut = |line: &String| line[line.len().saturating_sub(7)..].to_owned();
        Vec::from_iter(lines.iter().map(cut))
    };
    let expected = standard(Process::start(bare).exits_with(0));
    let found = standard(start(&database, "run x", script).exits_with(0));
    assert_eq!(found, expected);
}

#[test]
fn a_command_that_cannot_start_or_is_killed_exits_as_in_a_shell_and_frees_the_lock() {
    let database = Database::new();
    for (program, code) in [("no-such-program", 127), ("/dev/null", 126)] {
        let mut command = database.command(beehive_program());
        command.args(["run", "x", "--", program]);
        assert_exit(command, code, &format!("cannot run {program}"));
    }
    start(&database, "run x", "kill -KILL $$").exits_with(137);
    start(&database, "run x", "kill -40 $$").exits_with(168);
    assert_nothing_left(&mut database.connect());
}

#[test]
fn a_refusal_exits_with_75_and_names_the_holder() {
    let database = Database::new();
    let mut rival = database.node("web-7");
    rival.run("SELECT beehive_acquire('x')");
    for arguments in ["run --no-wait x", "run --wait 300ms x"] {
        let said = start(&database, arguments, "echo ran").exits_with(75);
        assert!(said.len() == 1 && said[0].contains("web-7"), "{said:?}");
    }
}

#[test]
fn signals_reach_the_command_and_the_lock_is_kept_until_it_has_ended() {
    use Signal::*;
    let database = Database::new();
    let mut admin = database.connect();
    let script = r#"
        for name in HUP INT QUIT TERM USR1 USR2; do trap "echo got SIG$name" $name; done
        echo ready
        until read -r code; do :; done
        exit "$code""#;
    // A shell runs its background jobs, as this test may be one, with SIGINT and SIGQUIT ignored.
    let mut command = database.command("env");
    command.arg("--default-signal").arg(beehive_program());
    command.args(["run", "x", "--", "sh", "-c", script]);
    let mut run = Process::start(command);
    run.expect("ready");
    for sent in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        signal(run.pid(), sent);
        run.expect(&format!("got {sent}"));
        assert_eq!(admin.text("SELECT state FROM beehive_locks"), "held");
    }
    run.send("3");
    run.exits_with(3);
    assert_nothing_left(&mut admin);
}

#[test]
fn under_nohup_the_command_ignores_a_hangup_too() {
    let database = Database::new();
    let mut command = database.command("nohup");
    command.arg(beehive_program());
    command.args(["run", "x", "--", "sh", "-c", "kill -HUP $$; echo alive"]);
    assert_exit(command, 0, "alive");
}

#[test]
fn a_loss_that_only_the_release_notices_is_reported() {
    let database = Database::new();
    let mut run = start(&database, "run --lease 1h x", "echo ready; read -r _");
    run.expect("ready");
    database.connect().run("SELECT beehive_force_unlock('x')");
    run.send("");
    let said = run.exits_with(0).concat();
    assert!(said.contains("the lock was lost"), "{said}");
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_command_once() {
    let database = Database::new();
    let script = "trap 'echo terminated' TERM; trap 'exit 4' USR1; echo warden $PPID
                  while :; do read -r _; done";
    let mut run = start(&database, "run x", script);
    let status = |pid: &str, field: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        value.unwrap().trim().to_owned()
    };
    let witness = status(&run.expect("warden"), "PPid:");
    eventually("the witness listens", || {
        status(&witness, "Threads:") != "1"
    });

    // Frozen, beehive cannot pass on a second SIGTERM so early that it would merge with the first.
    signal(run.pid(), Signal::SIGSTOP);
    killpg(Pid::from_raw(run.pid()), Signal::SIGTERM).unwrap();
    run.expect("terminated");
    signal(run.pid(), Signal::SIGCONT);
    eventually("beehive has caught it", || {
        status(&run.pid().to_string(), "ShdPnd:")
            .trim_matches('0')
            .is_empty()
    });
    signal(run.pid(), Signal::SIGUSR1);
    assert_eq!(run.exits_with(4)[1..], ["terminated"]);
}

#[test]
fn a_command_that_would_wait_for_ever_for_its_own_lock_is_refused() {
    let database = Database::new();
    for (nesting, code) in [
        (&["x", "x"][..], 125),
        (&["x", "y", "--shared x"], 125),
        (&["--shared x", "x"], 125),
        (&["--path a/b", "--path a/b"], 125),
        (&["--permits 2 x"; 3], 125),
        (&["--permits 2 x"; 2], 0),
        (&["x", "--wait 100ms x"], 75),
    ] {
        let mut command = database.command("env");
        for arguments in nesting {
            command.arg(beehive_program()).arg("run");
            command.args(arguments.split(' ')).arg("--");
        }
        command.arg("true");
        assert_exit(command, code, if code == 125 { "for ever" } else { "" });
        assert_nothing_left(&mut database.connect());
    }
}

#[test]
fn a_waiter_keeps_its_one_connection_under_a_statement_timeout() {
    let database = Database::new();
    let mut rival = database.node("rival");
    rival.run("SELECT beehive_acquire('x')");
    let mut command = beehive(&database, "run x", "true");
    command.env("PGOPTIONS", "-c statement_timeout=2s");
    let run = Process::start(command);
    wait_for_queue(&mut rival, 1);
    rival.wait_until(
        "SELECT bool_or(query_start > backend_start + '3 s') FROM pg_stat_activity
         WHERE application_name = 'beehive' AND datname = current_database()",
    );
    rival.run("SELECT beehive_unlock('x')");
    run.exits_with(0);
}
