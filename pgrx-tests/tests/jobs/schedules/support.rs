//! Shorthand for the schedule calls. The job is always `job`, and times are of one day in UTC.

pub use beehive_tests::rivals as hosts;
use beehive_tests::{Conn, Database, FakeClock, Locks, Server, eventually_some};

const DAY: &str = "2024-05-01";

/// The call that claims an hourly job at a time of day, with these named arguments.
pub fn claim(at: &str, arguments: &str) -> String {
    let comma = if arguments.is_empty() { "" } else { ", " };
    format!("beehive_job_claim('job', '@hourly', at => '{DAY} {at}Z'{comma}{arguments})")
}

/// An expression for a moment's time of day.
pub fn time_of(moment: &str) -> String {
    format!("to_char({moment} AT TIME ZONE 'UTC', 'HH24:MI')")
}

/// A server of its own, whose wall clock the test steps.
pub fn with_clock() -> (FakeClock, Server, Database) {
    let clock = FakeClock::new();
    let server = Server::builder().set("fsync", "off").clock(&clock).start();
    let db = server.create_database("app");
    (clock, server, db)
}

/// An attempt that a claim has granted.
#[derive(Debug)]
pub struct Attempt {
    pub name: String,
    pub token: i64,
    /// The run's time of day and the attempt's number, as in `03:00 #1`.
    pub label: String,
}

pub trait Schedules {
    fn try_claim(&mut self, at: &str, arguments: &str) -> Option<Attempt>;

    /// Asserts that a claim grants the attempt with this label.
    fn claims(&mut self, at: &str, arguments: &str, label: &str) -> Attempt;

    /// Claims until an attempt is granted, which must have this label.
    fn claims_soon(&mut self, at: &str, arguments: &str, label: &str) -> Attempt;

    /// Asserts that a claim grants nothing.
    fn gets_nothing(&mut self, at: &str, arguments: &str);

    /// Claims the first attempt of the run at this very time, and finishes it.
    fn completes(&mut self, at: &str);

    /// What `beehive_job_finish` says.
    fn finishes(&mut self, attempt: &Attempt) -> bool;

    /// What `beehive_job_fail` says. The error is `broken`.
    fn reports_failure(&mut self, attempt: &Attempt) -> bool;

    /// Asserts the job's history: each row's time, attempt, node and state, as far as it has them.
    fn sees_runs(&mut self, expected: &[&str]);

    /// The codes of the report's warnings about jobs, except that a job of [`DAY`] is overdue by now.
    fn job_warnings(&mut self) -> Vec<String>;
}

impl Schedules for Conn {
    #[track_caller]
    fn try_claim(&mut self, at: &str, arguments: &str) -> Option<Attempt> {
        let (time, call) = (time_of("scheduled_at"), claim(at, arguments));
        let row = self.text(&format!(
            "SELECT name, token, {time}, attempt, next_at IS NOT NULL FROM {call}"
        ));
        match Vec::from_iter(row.split('|'))[..] {
            ["NULL", "NULL", "NULL", "NULL", "t"] => None,
            [name, token, time, attempt, "t"] => Some(Attempt {
                name: name.to_owned(),
                token: token.parse().unwrap(),
                label: format!("{time} #{attempt}"),
            }),
            _ => panic!("{call} gave {row}"),
        }
    }

    #[track_caller]
    fn claims(&mut self, at: &str, arguments: &str, label: &str) -> Attempt {
        let attempt = self.try_claim(at, arguments);
        assert_eq!(attempt.as_ref().map(|it| &*it.label), Some(label));
        attempt.unwrap()
    }

    #[track_caller]
    fn claims_soon(&mut self, at: &str, arguments: &str, label: &str) -> Attempt {
        let attempt = eventually_some(label, || self.try_claim(at, arguments));
        assert_eq!(attempt.label, label);
        attempt
    }

    #[track_caller]
    fn gets_nothing(&mut self, at: &str, arguments: &str) {
        let attempt = self.try_claim(at, arguments);
        assert!(attempt.is_none(), "{attempt:?} was granted");
    }

    #[track_caller]
    fn completes(&mut self, at: &str) {
        let attempt = self.claims(at, "", &format!("{at} #1"));
        assert!(self.finishes(&attempt));
    }

    #[track_caller]
    fn finishes(&mut self, Attempt { name, token, .. }: &Attempt) -> bool {
        self.is(&format!(
            "SELECT beehive_job_finish('{name}', token => {token})"
        ))
    }

    #[track_caller]
    fn reports_failure(&mut self, Attempt { name, token, .. }: &Attempt) -> bool {
        self.is(&format!(
            "SELECT beehive_job_fail('{name}', token => {token}, error => 'broken')"
        ))
    }

    #[track_caller]
    fn sees_runs(&mut self, expected: &[&str]) {
        let time = time_of("scheduled_at");
        let sql = format!(
            "SELECT concat_ws(' ', {time}, '#' || attempt, node, state) FROM beehive_job_runs
             WHERE job = 'job' ORDER BY scheduled_at, started_at"
        );
        self.gives(&sql, &expected.join("\n"));
    }

    #[track_caller]
    fn job_warnings(&mut self) -> Vec<String> {
        self.rows(
            "SELECT warning ->> 'code' FROM jsonb_array_elements(beehive_report() -> 'warnings') warning
             WHERE warning ->> 'code' LIKE 'job%' AND warning ->> 'message' NOT LIKE '%due at 2024%'",
        )
    }
}
