//! The `beehive` command: runs a program while a lock is held, and stops it when the lock is not.
//!
//! This process talks to the server. Another, the
//! [warden](process::warden), starts the user's command and stops it at a deadline that each
//! renewal moves on. So the command is stopped in time even if this process hangs or is killed.

mod clock;
mod control;
mod cron;
mod crontab;
mod database;
mod exit;
mod hold;
mod lease;
mod manual;
mod options;
mod process;
mod run;
mod scheduler;
mod stderr;
mod stdout;
mod visible;
mod wait;

use std::process::ExitCode;

use clap::Parser;

use options::{Action, Options};

fn main() -> ExitCode {
    let outcome = match Options::parse().action {
        Action::Run(options) => run::run(&options),
        Action::Cron(options) => cron::cron(&options),
        Action::Crontab(options) => crontab::crontab(&options),
        Action::Status(options) => control::locks::status(&options),
        Action::Jobs(options) => control::jobs::list(&options),
        Action::Job(options) => control::job::change(&options),
        Action::Recall(options) => control::locks::recall(&options),
        Action::Completions { shell } => manual::print_completions(shell),
        Action::Man => manual::print_man_page(),
        Action::Warden(options) => process::warden::serve(&options),
        Action::Detach => process::detached::serve(),
    };
    let code = outcome.unwrap_or_else(|failure| {
        exit::say(&failure.message);
        failure.code
    });
    process::signals::repeat_typed_interrupt(code);
    ExitCode::from(code)
}
