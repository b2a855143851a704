//! Measures beehive beside the alternatives. docs/performance.md gives the method.
//!
//! A `section` enters `contestant`s in a `race` and adds the figures to the `report`. A wrong reply
//! from any server panics, which ends its section and fails the run. A missed target is only reported.

mod client;
mod contestant;
mod cost;
mod machine;
mod options;
mod race;
mod report;
mod section;
mod series;
mod turn;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::options::Options;
use crate::report::Report;

fn main() -> ExitCode {
    let options = Options::parse();
    match run(&options) {
        Ok(failed) if failed.is_empty() => ExitCode::SUCCESS,
        Ok(failed) => {
            eprintln!("these sections failed: {}", failed.join(", "));
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("could not write to {}: {error}", options.out.display());
            ExitCode::FAILURE
        }
    }
}

/// Answers with the names of the sections that failed.
fn run(options: &Options) -> std::io::Result<Vec<String>> {
    std::fs::create_dir_all(&options.out)?;
    let started = Instant::now();
    let mut report = Report::new(machine::describe());
    let (sections, mut failed) = (options.sections(), Vec::new());
    for (index, section) in sections.iter().enumerate() {
        let (number, seconds) = (index + 1, started.elapsed().as_secs());
        eprintln!("\n[{number}/{}, {seconds} s] {section}", sections.len());
        let run = || section::run(*section, options, &mut report);
        if catch_unwind(AssertUnwindSafe(run)).is_err() {
            failed.push(section.name());
        }
        // An interrupted run keeps the sections that it finished.
        report.save(&options.out)?;
    }
    report.print_verdicts();
    let seconds = started.elapsed().as_secs();
    println!("Took {seconds} s. See {}.", options.out.display());
    Ok(failed)
}
