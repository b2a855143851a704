//! `beehive run` as a wrapper: streams, exit codes and signals.

use std::fs;

use beehive_tests::{Database, Process, Signal, beehive_program, signal};

use super::{assert_exit, beehive, start};
use crate::assert_nothing_left;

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
