//! The `beehive-soak` command. It exits with 1 if a promise was broken.

use std::process::ExitCode;

use beehive_soak::{Options, check, report};
use clap::Parser;

fn main() -> ExitCode {
    let options = Options::parse();
    println!("seed {}, at least {} s", options.seed, options.seconds);
    let history = beehive_soak::run(&options);
    let violations = check::run(&history);
    report::summary(&history);
    report::verdict(options.seed, &history, &violations);
    ExitCode::from(u8::from(!violations.is_empty()))
}
