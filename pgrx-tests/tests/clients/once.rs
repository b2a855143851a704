//! `once`: a tick of the application's own scheduler runs on one host.

use beehive_tests::{ClientKind, Conn, Database, Process, Signal, signal};

use crate::relay::Relay;
use crate::{LEASE, assert_nothing_left, for_each_library};

/// The job `report`, whose scheduler ticks every second.
struct Ticks {
    admin: Conn,
    /// Tick 0 in Unix seconds. It has passed, as have the next few, so every caller is late.
    first: i64,
    database: Database,
}

impl Ticks {
    fn with_hosts<const N: usize>(kind: ClientKind) -> (Self, [Process; N]) {
        let database = Database::new();
        let hosts = [(); N].map(|()| kind.driver(&database));
        let mut admin = database.connect();
        let first = admin.int("SELECT extract(epoch FROM now())::bigint - 10");
        let ticks = Self {
            admin,
            first,
            database,
        };
        (ticks, hosts)
    }

    /// The order's id is the tick's number.
    fn fire(&self, host: &mut Process, tick: i64, work: &str) {
        let (at, lease) = ((self.first + tick) * 1000, LEASE.as_millis());
        host.send(&format!("once {tick} report {at} {lease} {work}"));
    }

    /// Fires a tick whose work succeeds, and tells whether it ran on this host.
    #[track_caller]
    fn runs(&self, host: &mut Process, tick: i64) -> bool {
        self.fire(host, tick, "ok");
        has_run(host, tick)
    }

    /// Each record's tick and state.
    fn history(&mut self) -> Vec<String> {
        self.admin.rows(&format!(
            "SELECT extract(epoch FROM scheduled_at)::bigint - {}, state
             FROM beehive_job_runs ORDER BY scheduled_at",
            self.first
        ))
    }
}

/// Waits for the answer, which must agree with what the work has printed.
#[track_caller]
fn has_run(host: &mut Process, tick: i64) -> bool {
    let answer = host.expect(&format!("once {tick}")).parse().unwrap();
    let ran = format!("ran {tick} 1");
    assert_eq!(host.has_said(&ran), answer);
    if answer {
        host.expect(&ran);
    }
    answer
}

#[test]
fn a_tick_runs_once_whether_replicas_call_together_or_apart() {
    for_each_library(|kind| {
        let (mut ticks, mut hosts) = Ticks::with_hosts::<2>(kind);
        for host in &mut hosts {
            ticks.fire(host, 0, "ok");
        }
        let [early, late] = &mut hosts;
        assert_ne!(has_run(early, 0), has_run(late, 0));

        // One replica's timer is two ticks behind the other's.
        assert!(ticks.runs(early, 1) && ticks.runs(early, 2));
        assert!(!ticks.runs(late, 1) && !ticks.runs(late, 2));
        assert!(ticks.runs(late, 3) && !ticks.runs(early, 3));
        let all = ["0|succeeded", "1|succeeded", "2|succeeded", "3|succeeded"];
        assert_eq!(ticks.history(), all);
        assert_nothing_left(&mut ticks.admin);
    });
}

#[test]
fn a_tick_whose_host_is_killed_is_recorded_and_not_run_again() {
    for_each_library(|kind| {
        let (mut ticks, [mut killed, mut other]) = Ticks::with_hosts(kind);
        ticks.fire(&mut killed, 0, "hang");
        killed.expect("ran 0 1");
        assert!(signal(killed.pid(), Signal::SIGKILL));
        assert!(!ticks.runs(&mut other, 0));
        assert!(ticks.runs(&mut other, 1));
        assert_eq!(ticks.history(), ["0|abandoned", "1|succeeded"]);
    });
}

#[test]
fn a_failure_reaches_the_caller_and_is_recorded() {
    for_each_library(|kind| {
        let (mut ticks, [mut host]) = Ticks::with_hosts(kind);
        ticks.fire(&mut host, 0, "fail");
        host.expect("ran 0 1");
        let error = host.expect("error 0");
        assert!(error.contains("planned failure"), "{error}");
        let error = ticks.admin.text("SELECT error FROM beehive_job_runs");
        assert!(error.contains("planned failure"), "{error}");
        assert!(!ticks.runs(&mut host, 0) && ticks.runs(&mut host, 1));
        assert_eq!(ticks.history(), ["0|failed", "1|succeeded"]);
        assert_nothing_left(&mut ticks.admin);
    });
}

#[test]
fn a_paused_job_skips_its_ticks() {
    for_each_library(|kind| {
        let (mut ticks, [mut host]) = Ticks::with_hosts(kind);
        assert!(ticks.runs(&mut host, 0));
        ticks.admin.run("SELECT beehive_job_pause('report')");
        assert!(!ticks.runs(&mut host, 1));
        ticks.admin.run("SELECT beehive_job_resume('report')");
        assert!(!ticks.runs(&mut host, 1) && ticks.runs(&mut host, 2));
        assert_eq!(ticks.history(), ["0|succeeded", "1|skipped", "2|succeeded"]);
    });
}

#[test]
fn a_tick_waits_behind_the_one_before() {
    for_each_library(|kind| {
        let (mut ticks, [mut host]) = Ticks::with_hosts(kind);
        let (first, mut other) = (ticks.first, ticks.database.connect());
        let run = other.text(&format!(
            "SELECT name FROM beehive_job_claim('report', NULL, 'other', at => to_timestamp({first}))"
        ));
        ticks.fire(&mut host, 1, "ok");
        ticks.admin.wait_until(&format!(
            "SELECT next_at IS NOT DISTINCT FROM to_timestamp({first} + 1) FROM beehive_schedules"
        ));
        assert_eq!(ticks.history(), ["0|running"]);
        other.run(&format!("SELECT beehive_job_finish('{run}', 'other')"));
        assert!(has_run(&mut host, 1));
        assert_eq!(ticks.history(), ["0|succeeded", "1|succeeded"]);
    });
}

#[test]
fn a_triggered_run_goes_first_and_does_not_replace_the_tick() {
    for_each_library(|kind| {
        let (mut ticks, [mut host]) = Ticks::with_hosts(kind);
        assert!(ticks.runs(&mut host, 0));
        ticks.admin.run("SELECT beehive_job_trigger('report')");
        assert!(ticks.runs(&mut host, 1));
        host.expect("ran 1 1");
        let history = ticks.history();
        assert_eq!(history[..2], ["0|succeeded", "1|succeeded"]);
        assert!(history[2].ends_with("|succeeded"), "{history:?}");
        assert_nothing_left(&mut ticks.admin);
    });
}

#[test]
fn a_tick_whose_claim_loses_its_reply_still_runs() {
    for_each_library(|kind| {
        let (ticks, []) = Ticks::with_hosts(kind);
        let relay = Relay::to(&ticks.database);
        let mut host = kind.driver(&relay.database);
        relay.lose_replies("beehive_job_claim", 1);
        ticks.fire(&mut host, 0, "ok");
        assert_eq!(host.expect("once 0"), "true");
        assert_eq!(relay.lost_replies(), 1);
    });
}
