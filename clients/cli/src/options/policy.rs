//! The options of a job, which `beehive cron` and the lines of a crontab share.

use std::time::Duration;

use clap::{Args, value_parser};

use super::durations::{duration, timeout};

/// How a job's runs are timed and retried.
#[derive(Args, Clone, PartialEq)]
pub struct Policy {
    /// The schedule's time zone, such as Europe/Berlin
    #[arg(short = 'z', long, value_name = "ZONE", default_value = "UTC")]
    pub time_zone: String,
    /// Stop an attempt that lasts longer, and count it as failed [default: never]
    #[arg(short, long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// How often a run is attempted
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(i32).range(1..))]
    pub max_attempts: i32,
    /// The pause after a failure, doubled each time
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub backoff: Duration,
    /// How late a run may still begin. Given, it also lets a new job reach back [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub catch_up: Option<Duration>,
    /// Of several runs that are due, run each and not only the latest
    #[arg(long)]
    pub backfill: bool,
    /// Begin a run even while another host is busy with an earlier one
    #[arg(long)]
    pub overlap: bool,
}
