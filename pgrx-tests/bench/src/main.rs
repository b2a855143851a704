//! Measures beehive beside the alternatives. docs/performance.md gives the method.
//!
//! A `section` enters `contestant`s in a `race` and adds the figures to the `report`. A wrong reply
//! from any server panics. A missed target is only reported.

mod client;
mod contestant;
mod machine;
mod options;
mod race;
mod report;
mod section;
mod series;
mod turn;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::options::Options;
use crate::report::Report;

fn main() -> ExitCode {
    let options = Options::parse();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("could not write to {}: {error}", options.out.display());
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> std::io::Result<()> {
    std::fs::create_dir_all(&options.out)?;
    let started = Instant::now();
    let mut report = Report::new(machine::describe(options));
    let sections = options.sections();
    for (index, section) in sections.iter().enumerate() {
        let (number, seconds) = (index + 1, started.elapsed().as_secs());
        eprintln!("\n[{number}/{}, {seconds} s] {section}", sections.len());
        section::run(*section, options, &mut report);
        // An interrupted run keeps the sections that it finished.
        report.save(&options.out)?;
    }
    report.print_verdicts();
    let seconds = started.elapsed().as_secs();
    println!("Took {seconds} s. See {}.", options.out.display());
    Ok(())
}
