//! The command line.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

/// A part of the benchmark that can be run by itself.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// Renewals and heartbeats, beside the rivals, and what they write
    Renew,
    /// The same with a synchronous standby, beside an etcd of three members
    Standby,
    /// Trying for a held lock, beside the rivals
    Refuse,
    /// Acquiring and unlocking, beside the rivals
    Cycle,
    /// Each kind of call, after 100,000 of its kind under an old snapshot
    Snapshot,
    /// A punctual node, beside calls on 100,000 rows of another lock or node
    Isolation,
    /// Calls on a lock with 1,000 and 100,000 requests or shared holders
    Crowd,
    /// 1,000 blocked callers: their processor time, and hand-overs among them
    Waiters,
    /// A million locks: taking them, calls among them, and keeping them by heartbeats
    Scale,
    /// 8 clients queueing on one lock, beside etcd
    Queue,
    /// The time from an unlock to the waiter's reply
    Handover,
    /// 1,000 names in one call
    Bulk,
    /// A flow of one-off names with a short retention
    Churn,
    /// Acquiring and unlocking with the history on and off
    History,
    /// Calls on paths among 1,000 and 100,000 held descendants, and on a lock with a stored limit
    Paths,
    /// The command and the libraries: their cost, hand-overs, and 1,000 holds
    Clients,
    /// The clients in a crowd: processes and threads taking turns, and commands that wait
    Contention,
    /// 20,000 nodes with five holds each, through a pooler
    Nodes,
    /// One connection following 10,000 locks
    Follow,
    /// A round of a group of 10 over 1,000 shards, and of 100 over 10,000
    Balance,
    /// Claiming a scheduled job after a million runs and after a year's gap, and many idle jobs
    Schedules,
    /// `beehive crontab` with 1,000 lines: its start, and its cost while idle
    Crontab,
    /// This program's PostgreSQL client, beside pgbench
    Pgbench,
}

impl Section {
    /// As the command line spells it.
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no section is hidden");
        value.get_name().to_owned()
    }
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
    /// Turns that each contestant gets; three times as many in renew, standby, refuse and cycle
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Length of a turn, at most 10 so that no lease runs out during one
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "0.5", value_parser = turn)]
    pub turn: Duration,
    /// Numbers of clients to measure with
    #[arg(long, value_delimiter = ',', default_value = "1,8", value_parser = value_parser!(u32).range(1..=32))]
    pub clients: Vec<u32>,
    /// Length of the measurements that keep a steady pace, in `scale`, `churn`, `schedules` and `crontab`
    #[arg(long = "minutes", value_name = "MINUTES", default_value = "2", value_parser = minutes)]
    pub long_run: Duration,
    /// Rows in the largest tables, in thousands. A crowd or an old snapshot has a tenth as many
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

    /// 100,000, unless `--thousands` says otherwise.
    pub fn crowd(&self) -> u32 {
        self.locks() / 10
    }

    /// How many items a long run gets through at this pace, in whole tens of thousands.
    pub fn paced(&self, a_second: u32) -> u32 {
        (self.long_run.as_secs() as u32 * a_second).next_multiple_of(10_000)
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
