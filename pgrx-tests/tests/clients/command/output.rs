//! The standard output of a program under `beehive cron`.

use std::io::{self, Read};

use beehive_tests::{Database, Process, Signal, signal};

use super::cron::{ATTEMPTS, LEAP_DAY, cron};
use crate::wait_for_renewal;

const ONE_ATTEMPT: &str = "--once --max-attempts=1";

#[test]
fn it_is_the_error_only_if_standard_error_is_empty() {
    for (script, error) in [
        ("echo disk full; exit 1", "disk full"),
        ("echo disk full; echo >&2; exit 1", "disk full"),
        ("echo disk full; echo no space >&2; exit 1", "no space"),
    ] {
        let database = Database::new();
        let output = cron(&database, ONE_ATTEMPT, LEAP_DAY, script).output();
        assert_eq!(output.unwrap().stdout, b"disk full\n");
        let attempts = database.connect().rows(ATTEMPTS);
        assert_eq!(attempts, [format!("1|failed|exit code 1\n{error}")]);
    }
}

/// A host whose program has ended with more output than the returned pipe has room for.
fn with_unread_output(database: &Database) -> (Process, io::PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let mut command = cron(database, ONE_ATTEMPT, LEAP_DAY, "head -c 100000 /dev/zero");
    let child = command.stdout(writer).spawn().unwrap();
    let host = Process::adopt(child, io::sink(), io::empty());
    let mut admin = database.connect();
    admin.wait_until("SELECT EXISTS (SELECT FROM beehive_held_locks)");
    let token = admin.int("SELECT token FROM beehive_held_locks");
    // For longer than it waits for a stream that is idle.
    (0..3).for_each(|_| wait_for_renewal(&mut admin, token));
    (host, reader)
}

#[test]
fn a_slow_reader_gets_all_of_it() {
    let database = Database::new();
    let (host, mut reader) = with_unread_output(&database);
    assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 100_000);
    host.exits_with(0);
}

#[test]
fn a_reader_that_hangs_does_not_hold_up_a_shutdown() {
    let database = Database::new();
    let (host, _unread) = with_unread_output(&database);
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0);
}

#[test]
fn the_program_finds_out_that_the_reader_has_gone() {
    let database = Database::new();
    let (_, writer) = io::pipe().unwrap();
    let mut command = cron(&database, ONE_ATTEMPT, LEAP_DAY, "exec yes");
    let output = command.stdout(writer).output().unwrap();
    assert_eq!(output.status.code(), Some(128 + Signal::SIGPIPE as i32));
}
