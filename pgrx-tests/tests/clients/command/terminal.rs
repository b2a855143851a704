//! `beehive run` at a terminal.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;

use beehive_tests::{Database, Process, Signal, beehive_program};
use nix::pty::openpty;

use crate::{assert_nothing_left, wait_for_queue};

const CTRL_C: &str = "\x03";

/// Runs a script under the lock `x`, in the foreground of a new terminal that does not echo.
fn start_at_terminal(database: &Database, script: &str) -> Process {
    use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
    let pty = openpty(None, None).unwrap();
    // The descriptors of `openpty` would be inherited by other tests' programs. Copies are not.
    let [master, slave] = [pty.master, pty.slave].map(|it| File::from(it.try_clone().unwrap()));
    let mut settings = tcgetattr(&slave).unwrap();
    settings.local_flags.remove(LocalFlags::ECHO);
    tcsetattr(&slave, SetArg::TCSANOW, &settings).unwrap();

    let mut command = database.command("env");
    let child = command
        .args(["--default-signal", "setsid", "--ctty"])
        .arg(beehive_program())
        .args(["run", "x", "--", "sh", "-c", script])
        .stdin(slave.try_clone().unwrap())
        .stdout(slave.try_clone().unwrap())
        .stderr(slave)
        .spawn();
    Process::adopt(child.unwrap(), master.try_clone().unwrap(), master)
}

#[test]
fn it_says_who_holds_the_lock_and_then_hands_the_terminal_to_the_command() {
    let database = Database::new();
    let mut rival = database.node("web-7");
    rival.run(r"SELECT beehive_acquire('x', description => E'the \x1b[2Jbackup')");
    let script =
        r#"test -t 0 && test -t 1 && test -t 2 && read -r it </dev/tty && echo "read $it""#;
    let mut run = start_at_terminal(&database, script);
    let obstacle = run.expect("beehive: waiting:");
    assert!(
        obstacle.contains("web-7") && obstacle.contains("backup"),
        "{obstacle}"
    );
    assert!(!obstacle.contains('\x1b'), "{obstacle:?}");

    rival.run("SELECT beehive_unlock('x')");
    run.send("hello");
    run.expect("read hello");
    run.exits_with(0);
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let database = Database::new();
    let script = "trap 'echo interrupted' INT; trap 'exit 4' USR1; echo ready
                  while :; do read -r _; done";
    let mut run = start_at_terminal(&database, script);
    run.expect("ready");
    // Frozen, beehive cannot pass on a second SIGINT so early that it would merge with the first.
    beehive_tests::signal(run.pid(), Signal::SIGSTOP);
    run.type_in(CTRL_C);
    run.expect("interrupted");
    beehive_tests::signal(run.pid(), Signal::SIGCONT);
    beehive_tests::signal(run.pid(), Signal::SIGUSR1);
    assert_eq!(run.exits_with(4), ["ready", "interrupted"]);
}

#[test]
fn ctrl_c_ends_a_wait_or_a_command_so_that_the_shell_sees_an_interrupt() {
    let database = Database::new();
    let mut admin = database.connect();
    let mut holder = start_at_terminal(&database, "echo ready; read -r _");
    holder.expect("ready");
    let waiter = start_at_terminal(&database, "true");
    wait_for_queue(&mut admin, 1);
    for mut run in [waiter, holder] {
        run.type_in(CTRL_C);
        assert_eq!(run.end().0.signal(), Some(Signal::SIGINT as i32));
    }
    assert_nothing_left(&mut admin);
}
