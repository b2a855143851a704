//! The command line.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

/// A part of the benchmark that can be run by itself.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// Renewing a lease, beside the rivals
    Renew,
    /// Trying for a held lock, beside the rivals
    Refuse,
    /// Acquiring and unlocking, beside the rivals
    Cycle,
    /// 8 clients queueing on one lock, beside etcd
    Queue,
    /// The heartbeat of a node with 10,000 holds
    Heartbeat,
    /// 1,000 names in one call
    Bulk,
    /// The time from an unlock to the waiter's reply
    Handover,
    /// The processor time of 80 blocked callers
    Idle,
    /// Calls on a lock with 1,000 and 10,000 requests or shared holders
    Crowd,
    /// Calls on paths among 1,000 and 100,000 held descendants, and on a lock with a stored limit
    Paths,
    /// A million locks in one statement, then calls on that table
    Scale,
    /// A million one-off names with a short retention
    Churn,
    /// This program's PostgreSQL client, beside pgbench
    Pgbench,
    /// Ten minutes of renewals
    Endurance,
}

impl fmt::Display for Section {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        write!(
            out,
            "{}: {}",
            value.get_name(),
            value.get_help().ok_or(fmt::Error)?
        )
    }
}

/// Measures beehive beside hand-written SQL, Redis and etcd.
#[derive(Parser)]
pub struct Options {
    /// Run only these sections
    #[arg(long, value_delimiter = ',', value_name = "SECTIONS")]
    only: Vec<Section>,
    /// Leave these sections out
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "SECTIONS",
        hide_possible_values = true
    )]
    skip: Vec<Section>,
    /// Turns that each contestant gets; three times as many in renew, refuse and cycle
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Length of a turn, at most 10 so that no lease runs out during one
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "0.5", value_parser = turn)]
    pub turn: Duration,
    /// Numbers of clients to measure with
    #[arg(long, value_delimiter = ',', default_value = "1,8", value_parser = value_parser!(u32).range(1..=32))]
    pub clients: Vec<u32>,
    /// Length of the section `endurance`
    #[arg(long = "minutes", value_name = "MINUTES", default_value = "10", value_parser = minutes)]
    pub endurance: Duration,
    /// Locks in the sections `scale` and `churn`, in thousands
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(10..=100_000))]
    pub thousands: u32,
    /// Where to write performance.md and performance.svg
    #[arg(long, default_value = "target/bench", value_name = "DIRECTORY")]
    pub out: PathBuf,
}

impl Options {
    /// The sections to run, in their fixed order.
    pub fn sections(&self) -> Vec<Section> {
        let wanted = |section: &Section| {
            (self.only.is_empty() || self.only.contains(section)) && !self.skip.contains(section)
        };
        Section::value_variants()
            .iter()
            .copied()
            .filter(wanted)
            .collect()
    }

    /// A million, unless `--thousands` says otherwise.
    pub fn locks(&self) -> u32 {
        self.thousands * 1000
    }
}

fn turn(text: &str) -> Result<Duration, String> {
    number_in(text, 0.01..=10.0).map(Duration::from_secs_f64)
}

fn minutes(text: &str) -> Result<Duration, String> {
    number_in(text, 0.05..=1440.0).map(|minutes| Duration::from_secs_f64(minutes * 60.0))
}

fn number_in(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        })
}
