//! The command line. `--help`, the man page and the completions are all made from it.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, Parser, Subcommand, ValueHint, value_parser};
use clap_complete::Shell;

use crate::lease::Lease;

/// The longest duration that the server takes.
const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);

const RUN_EXIT_CODES: &str = "\
Exits with the command's code, or 128 plus the signal that ended it. Otherwise:
  69   the command had to be stopped, since the lock was lost or could not be renewed
  75   the command did not run, since the lock was taken or the server could not be reached
  125  a mistake in the settings, or the server refused the call
  126  the command could not be executed
  127  the command was not found";

const CRON_EXIT_CODES: &str = "\
With --once, exits with 0 if nothing was due or every run succeeded. Otherwise it exits as \
`beehive run` would have for the last attempt of the run that failed.";

/// Run a command under a lock, or on a schedule, that many hosts share through PostgreSQL
///
/// beehive connects as psql does: through the PG* variables, --dbname, and the password and service
/// files. It never asks for a password. The database must have the beehive extension.
///
/// The command gets the hold's fencing token in BEEHIVE_TOKEN, and beehive's standard streams,
/// terminal and signals. beehive renews the lease while the command runs. If the lock is lost, if
/// no renewal gets through for three quarters of the lease, or if beehive is killed, the command
/// and all that it started get SIGTERM, and then SIGKILL before the lease ends. So does whatever
/// is still running a second after the command has ended. On systems other than Linux, only the
/// command itself is signalled.
#[derive(Parser)]
#[command(name = "beehive", version, max_term_width = 100)]
pub struct Options {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Wait for a lock, and hold it while a command runs
    #[command(after_help = RUN_EXIT_CODES)]
    Run(Run),
    /// Run a command on a schedule, each time on one of the hosts that do the same
    ///
    /// The command also gets the run's moment in BEEHIVE_SCHEDULED_AT, and the attempt's number in
    /// BEEHIVE_ATTEMPT. A failure is recorded in the view beehive_job_runs, with the exit code and
    /// the end of standard error.
    #[command(after_help = CRON_EXIT_CODES)]
    Cron(Cron),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page
    Man,
    #[command(hide = true)]
    Warden(Warden),
}

#[derive(Args)]
pub struct Run {
    /// Give up at once if the lock is taken
    #[arg(short, long, conflicts_with = "wait")]
    pub no_wait: bool,
    /// Give up after this long, such as 5m [default: never]
    #[arg(short, long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Hold the lock beside other shared holders
    #[arg(short, long, conflicts_with = "permits")]
    pub shared: bool,
    /// Hold the lock as one of at most N holders
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    pub permits: Option<i32>,
    /// Take the name as a path such as tenant/42, which excludes the paths above and below it
    #[arg(long, conflicts_with_all = ["shared", "permits"])]
    pub path: bool,
    /// The lock's name
    #[arg(value_parser = NonEmpty::new())]
    pub lock: String,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Cron {
    /// The schedule's time zone, such as Europe/Berlin
    #[arg(short = 'z', long, value_name = "ZONE", default_value = "UTC")]
    pub time_zone: String,
    /// Run what is due now or within ten seconds, retries included, and exit
    #[arg(long)]
    pub once: bool,
    /// How often a run is attempted
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(i32).range(1..))]
    pub max_attempts: i32,
    /// The pause after a failure, doubled each time
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub backoff: Duration,
    /// How late a run may still begin
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub catch_up: Duration,
    /// Of several runs that are due, run each and not only the latest
    #[arg(long)]
    pub backfill: bool,
    /// Begin a run even while another host is busy with an earlier one
    #[arg(long)]
    pub overlap: bool,
    /// The job's name
    #[arg(value_parser = NonEmpty::new())]
    pub job: String,
    /// A crontab line's five fields as one argument, such as '30 3 * * mon-fri'; or six, with
    /// the seconds first; or @daily
    pub schedule: String,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Common {
    /// How long the lock outlasts a host that has died
    #[arg(short, long, value_name = "DURATION", default_value = "30s", value_parser = lease)]
    pub lease: Lease,
    /// A database name, URL or connection string, which may name several hosts
    #[arg(short, long)]
    pub dbname: Option<String>,
    /// The command and its arguments
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

/// What `beehive` passes to its warden.
#[derive(Args)]
pub struct Warden {
    pub socket: i32,
    pub stop_at_micros: u64,
    pub grace_micros: u64,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn duration(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok_and(f64::is_normal) {
        return Err(format!("give a unit, as in {0}s or {0}m", text.trim()));
    }
    if text
        .split(|it: char| !it.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("write m for minutes, or months".into());
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration > CENTURY => Err("it must be at most 100 years".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; write it like 500ms, 30s, 5m or 1h30m")),
    }
}

fn lease(text: &str) -> Result<Lease, String> {
    match duration(text)? {
        short if short < Lease::SHORTEST => Err("it must be at least 100ms".into()),
        lease => Ok(Lease(lease)),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_options_do_not_contradict_each_other() {
        Options::command().debug_assert();
    }

    #[test]
    fn durations_are_read_as_people_write_them() {
        let written = [
            ("250ms", 250),
            ("1.5s", 1500),
            ("30 s", 30_000),
            ("5m", 300_000),
            ("5min", 300_000),
            ("1h30m", 5_400_000),
            ("0s", 0),
        ];
        for (text, millis) in written {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_is_refused_with_its_cause() {
        let refused = [
            ("30", "give a unit, as in 30s"),
            ("0.5", "give a unit"),
            ("", "write it like"),
            ("-1s", "write it like"),
            ("5 fortnights", "unknown time unit"),
            ("5M", "m for minutes"),
            ("1h 30M", "m for minutes"),
            ("101years", "at most 100 years"),
            ("99ms", "at least 100ms"),
        ];
        for (text, cause) in refused {
            let error = lease(text).expect_err(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
