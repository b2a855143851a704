//! The options of the subcommands that show and steer what other hosts do.

use clap::{Args, Subcommand, value_parser};

#[derive(Args)]
pub struct Server {
    /// A database name, URL or connection string, which may name several hosts
    #[arg(short, long, global = true)]
    pub dbname: Option<String>,
}

#[derive(Args)]
pub struct Status {
    /// Print the rows of beehive_held_locks and beehive_requests as JSON
    #[arg(long)]
    pub json: bool,
    /// Show only the locks whose names begin with this
    pub prefix: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Jobs {
    /// Print the rows of beehive_schedules and beehive_job_runs as JSON
    #[arg(long)]
    pub json: bool,
    /// How many of the job's latest attempts to show
    #[arg(
        short = 'n',
        long,
        value_name = "N",
        default_value_t = 20,
        requires = "job"
    )]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    pub limit: i32,
    /// Show this job's runs
    pub job: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Job {
    #[command(subcommand)]
    pub change: Change,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum Change {
    /// Skip the job's runs until it is resumed. A running attempt goes on
    Pause {
        /// Why, for whoever lists the jobs
        #[arg(short, long)]
        reason: Option<String>,
        /// The job's name
        job: String,
    },
    /// End a pause. The runs that it skipped are not made up
    Resume {
        /// The job's name
        job: String,
    },
    /// Ask for a run now, or for one more attempt at an earlier run
    Trigger {
        /// The job's name
        job: String,
        /// The time of a failed, missed, skipped or cancelled run, as `beehive jobs JOB` prints it
        run: Option<String>,
    },
    /// Stop the job's running attempts, with no retry
    Cancel {
        /// Why, for the host and for the job's history
        #[arg(short, long)]
        reason: Option<String>,
        /// The job's name
        job: String,
    },
}

#[derive(Args)]
pub struct Recall {
    /// Why, for the holder and for the lock's history
    #[arg(short, long)]
    pub reason: Option<String>,
    /// Recall only this node's hold
    #[arg(long)]
    pub node: Option<String>,
    /// Recall only the hold with this token
    #[arg(long)]
    pub token: Option<i64>,
    /// The lock's name
    pub lock: String,
    #[command(flatten)]
    pub server: Server,
}
