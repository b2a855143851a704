//! `beehive crontab`.

mod checking;
mod debian;
mod hosts;
mod serving;

use std::path::Path;
use std::process::Command;

use beehive_tests::{Database, Process, Signal, beehive_program, signal};

/// `beehive crontab OPTIONS FILE`, with the options split at spaces.
fn crontab(database: &Database, options: &str, file: &Path) -> Command {
    let mut command = database.command(beehive_program());
    command.arg("crontab").args(options.split_whitespace());
    command.arg(file).env("TZ", "UTC");
    command
}

/// Ends a daemon, and returns all that it printed.
#[track_caller]
fn stop(host: Process) -> Vec<String> {
    signal(host.pid(), Signal::SIGTERM);
    host.exits_with(0)
}
