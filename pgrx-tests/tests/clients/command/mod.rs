//! What only the `beehive` command does.

mod connecting;
mod control;
mod cron;
mod crontab;
mod ending;
mod output;
mod running;
mod stopping;
mod terminal;
mod usage;

use std::process::Command;

use beehive_tests::{Database, Process, beehive_program};

/// `beehive ARGUMENTS -- sh -c SCRIPT`, with the arguments split at spaces.
fn beehive(database: &Database, arguments: &str, script: &str) -> Command {
    let mut command = database.command(beehive_program());
    command.args(arguments.split(' '));
    command.args(["--", "sh", "-c", script]);
    command
}

fn start(database: &Database, arguments: &str, script: &str) -> Process {
    Process::start(beehive(database, arguments, script))
}

/// Runs a command that must exit with `code` and print `words`.
#[track_caller]
fn assert_exit(command: Command, code: i32, words: &str) {
    let said = Process::start(command).exits_with(code).join("\n");
    assert!(said.contains(words), "{said}");
}
