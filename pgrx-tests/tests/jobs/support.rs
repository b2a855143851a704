//! Shorthand for the job calls. The job is always `job`.

pub use beehive_tests::rivals as workers;
use beehive_tests::{Conn, Locks, literal};

/// The statement that starts `job` with these named arguments.
pub fn start(arguments: &str) -> String {
    let comma = if arguments.is_empty() { "" } else { ", " };
    format!("SELECT beehive_job_start('job'{comma}{arguments})")
}

pub trait Jobs {
    /// Whether the caller is to run the job.
    fn starts(&mut self, arguments: &str) -> bool;

    /// What `beehive_job_finish('job')` says.
    fn finishes(&mut self) -> bool;

    /// Asserts these columns of the rows of `beehive_jobs`.
    fn sees_job(&mut self, columns: &str, expected: &str);

    /// The name of the lock that these arguments pick at a moment. It takes nothing.
    fn lock_at(&mut self, at: &str, arguments: &str) -> String;
}

impl Jobs for Conn {
    #[track_caller]
    fn starts(&mut self, arguments: &str) -> bool {
        self.text(&start(arguments)) != "NULL"
    }

    #[track_caller]
    fn finishes(&mut self) -> bool {
        self.is("SELECT beehive_job_finish('job')")
    }

    #[track_caller]
    fn sees_job(&mut self, columns: &str, expected: &str) {
        let sql = format!("SELECT {columns} FROM beehive_jobs ORDER BY name");
        self.gives(&sql, expected);
    }

    #[track_caller]
    fn lock_at(&mut self, at: &str, arguments: &str) -> String {
        let start = start(&format!("at => {}, {arguments}", literal(at)));
        self.text(&format!("BEGIN; {start}; ROLLBACK"))
    }
}

/// The seconds from a job's start to its expiry, as a column of `beehive_jobs`.
pub const KEPT: &str = "round(extract(epoch FROM expires_at - started_at))";
