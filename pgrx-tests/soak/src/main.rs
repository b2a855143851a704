//! The `beehive-soak` command. It exits with 1 if a promise was broken, or the run hung.

use std::env;
use std::process::ExitCode;

use beehive_soak::{Options, check, report};
use beehive_tests::{Namespaces, Sandbox, beehive_program};
use clap::Parser;

fn main() -> ExitCode {
    let options = Options::parse();
    if options.clients {
        // The build may take minutes and need the network, which a run does not have.
        beehive_program();
    }
    if options.setup.has_patroni() && Namespaces::enter().is_none() {
        return run_in_namespaces();
    }
    let Options { seed, seconds, .. } = options;
    println!("seed {seed}, {}, at least {seconds} s", options.setup);
    let history = beehive_soak::run(&options);
    let violations = check::run(&history);
    report::summary(&history);
    report::verdict(seed, &history, &violations);
    ExitCode::from(u8::from(!violations.is_empty()))
}

/// Runs this program again, on a network of its own that it may partition.
fn run_in_namespaces() -> ExitCode {
    // The inner run's watchdogs end with it, so its files go where one of this process's finds them.
    let files = Sandbox::new();
    let status = Namespaces::command()
        .arg(env::current_exe().expect("this program"))
        .args(env::args_os().skip(1))
        .env("TMPDIR", files.dir())
        .status();
    let code = status.expect("unshare is installed").code();
    code.and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from)
}
