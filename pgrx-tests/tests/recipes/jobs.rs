//! Jobs that run once a period.

use std::fs;

use beehive_tests::{Database, FakeClock, Server, together};
use tempfile::TempDir;

use crate::page;

const HOUR: i64 = 3600;

/// A server on which it is 03:30 in Berlin, mid-month, so that no period ends during a test.
struct Night {
    server: Server,
    db: Database,
    clock: FakeClock,
    dir: TempDir,
}

impl Night {
    fn start() -> Self {
        let clock = FakeClock::new();
        let server = Server::builder().clock(&clock).set("fsync", "off").start();
        let db = server.create_database("app");
        let dir = TempDir::new().unwrap();
        let [script] = page::nightly_job();
        fs::write(dir.path().join("once-a-day"), script).unwrap();
        let seconds = db
            .connect()
            .int("SELECT extract(epoch FROM '2100-06-15 03:30 Europe/Berlin' - now())::bigint");
        let mut night = Self {
            server,
            db,
            clock,
            dir,
        };
        night.pass(seconds);
        night
    }

    /// A server trusts its wall clock only from one run to the next.
    fn pass(&mut self, seconds: i64) {
        self.server.stop();
        self.clock.step(seconds);
        self.server.start();
    }

    /// Runs the script as cron would, on a command that counts its runs and ends with `ending`.
    fn cron(&self, ending: &str) -> Option<i32> {
        let path = format!(
            "{}:{}",
            self.server.bin().display(),
            std::env::var("PATH").unwrap()
        );
        let command = format!("echo >> runs; {ending}");
        let mut shell = self.db.command("sh");
        shell.env("PATH", path).current_dir(&self.dir);
        shell
            .args(["once-a-day", "backup", "sh", "-c", &command])
            .output()
            .unwrap()
            .status
            .code()
    }

    fn runs(&self) -> usize {
        fs::read(self.dir.path().join("runs"))
            .unwrap_or_default()
            .len()
    }
}

#[test]
fn one_of_five_hosts_runs_the_job_each_day_of_berlin() {
    let mut night = Night::start();
    for (hours, runs) in [(0, 1), (20, 1), (1, 2)] {
        night.pass(hours * HOUR);
        assert_eq!(together(5, |_| night.cron("true")), [Some(0); 5]);
        assert_eq!(night.runs(), runs);
    }
    let jobs = night
        .db
        .connect()
        .rows("SELECT name, state FROM beehive_jobs ORDER BY 1");
    assert_eq!(
        jobs,
        ["backup@2100-06-15|finished", "backup@2100-06-16|finished"]
    );
}

#[test]
fn a_command_that_fails_passes_on_its_code_and_frees_the_day() {
    let night = Night::start();
    assert_eq!(night.cron("exit 7"), Some(7));
    assert_eq!(night.cron("true"), Some(0));
    assert_eq!(night.runs(), 2);
}

#[test]
fn a_host_that_dies_frees_the_day_after_the_lease() {
    let mut night = Night::start();
    assert_eq!(night.cron("kill -KILL $PPID"), None);
    for (hours, runs) in [(5, 1), (2, 2)] {
        night.pass(hours * HOUR);
        assert_eq!(night.cron("true"), Some(0));
        assert_eq!(night.runs(), runs);
    }
}

#[test]
fn the_script_fails_if_it_loses_the_lock_or_cannot_reach_the_server() {
    let mut night = Night::start();
    assert_eq!(
        night.cron("psql -Xc 'SELECT beehive_force_unlock(name) FROM beehive_jobs'"),
        Some(1)
    );
    night.server.stop();
    assert_ne!(night.cron("true"), Some(0));
    assert_eq!(night.runs(), 1);
}

#[test]
fn a_job_in_one_transaction_runs_again_after_an_error_and_commits_once_a_month() {
    let [pay_interest] = page::transactional_job();
    let mut night = Night::start();
    let mut admin = night.db.connect();
    admin.run("CREATE TABLE accounts (balance int CONSTRAINT cap CHECK (balance <= 1000))");
    admin.run("INSERT INTO accounts VALUES (1000)");
    admin.fails(pay_interest, "23514");
    admin.run("ALTER TABLE accounts DROP CONSTRAINT cap");
    for (days, balance) in [(0, 1010), (15, 1010), (1, 1020)] {
        night.pass(days * 24 * HOUR);
        together(5, |_| night.db.connect().run(pay_interest));
        assert_eq!(
            night.db.connect().int("SELECT balance FROM accounts"),
            balance
        );
    }
}
