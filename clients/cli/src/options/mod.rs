//! The command line. `--help`, the man page and the completions are all made from it.

pub mod control;
pub mod crontab;
mod durations;
mod policy;

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, Parser, Subcommand, ValueHint, value_parser};
use clap_complete::Shell;

use crate::lease::Lease;
use durations::{duration, lease, timeout};
pub use policy::Policy;

const RUN_EXIT_CODES: &str = "\
Exits with the command's code, or 128 plus the signal that ended it. Otherwise:
  69   the command had to be stopped, since the lock was lost, was recalled or could not be renewed
  75   the command did not run, since the lock was taken or the server could not be reached
  124  the command was stopped at its --timeout
  125  a mistake in the settings, or the server refused the call
  126  the command could not be executed
  127  the command was not found";

const CRON_EXIT_CODES: &str = "\
With --once, exits with 0 if nothing was due or every run succeeded. Otherwise it exits as \
`beehive run` would have for the last attempt of the run that failed.";

const CRONTAB_EXIT_CODES: &str = "\
Exits with 0, or else:
  125  a mistake in the file or the settings, or the server refused every line";

const CONTROL_EXIT_CODES: &str = "\
Exits with 0, or else:
  1    there is no such job, no such holder, or nothing to cancel
  75   the server could not be reached
  125  a mistake in the settings, or the server refused the call";

/// Run a command under a lock, or on a schedule, that many hosts share through PostgreSQL
///
/// beehive connects as psql does: through the PG* variables, --dbname, and the password and service
/// files. It never asks for a password. The database must have the beehive extension.
///
/// The command gets the hold's fencing token in BEEHIVE_TOKEN, and beehive's standard streams,
/// terminal and signals. beehive renews the lease while the command runs. If the lock is lost or
/// recalled, if no renewal gets through for three quarters of the lease, or if beehive is killed,
/// the command and all that it started get SIGTERM, and then SIGKILL before the lease ends. So does
/// whatever is still running a second after the command has ended. On systems other than Linux,
/// only the command itself is signalled.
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
    /// the end of standard error, or of standard output if that is all there is.
    #[command(after_help = CRON_EXIT_CODES)]
    Cron(Cron),
    /// Run a crontab, each line on one of the hosts that do the same
    ///
    /// The file is read as cron reads it, and again on SIGHUP and when it changes. A line gets cron's
    /// environment and one attempt. Its output is mailed if MAILTO is set, and else printed behind
    /// its job's name. A comment right above a line gives it a name and options of `beehive cron`,
    /// as in `# beehive: backup --max-attempts 3 --timeout 2h`.
    #[command(after_help = CRONTAB_EXIT_CODES)]
    Crontab(crontab::Crontab),
    /// Show who holds each lock, since when, and who waits
    #[command(after_help = CONTROL_EXIT_CODES)]
    Status(control::Status),
    /// Show the scheduled jobs, or one job's runs
    #[command(after_help = CONTROL_EXIT_CODES)]
    Jobs(control::Jobs),
    /// Pause, resume, trigger or cancel a job, on all hosts
    #[command(after_help = CONTROL_EXIT_CODES)]
    Job(control::Job),
    /// Tell a lock's holders to stop
    ///
    /// The lock passes on when its holder releases it or the lease ends, so no second worker starts
    /// beside the first.
    #[command(after_help = CONTROL_EXIT_CODES)]
    Recall(control::Recall),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page
    Man,
    #[command(hide = true)]
    Warden(Warden),
    #[command(hide = true)]
    Detach,
}

#[derive(Args)]
pub struct Run {
    /// Give up at once if the lock is taken
    #[arg(short, long, conflicts_with = "wait")]
    pub no_wait: bool,
    /// Give up after this long, such as 5m [default: never]
    #[arg(short, long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Stop the command once it has run for this long [default: never]
    #[arg(short, long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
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
    /// Run what is due now or within ten seconds, retries included, and exit
    #[arg(long)]
    pub once: bool,
    /// After SIGTERM, let a running attempt go on for this long before it gets the signal
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub drain: Duration,
    #[command(flatten)]
    pub policy: Policy,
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
    #[arg(long)]
    pub isolated: bool,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_options_do_not_contradict_each_other() {
        Options::command().debug_assert();
    }
}
