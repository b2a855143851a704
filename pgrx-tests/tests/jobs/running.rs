//! Starting and finishing temporary and permanent jobs.

use beehive_tests::{Database, Locks, race};

use crate::support::{Jobs, KEPT, start, workers};

const PERMANENT: &str = "permanent => true";

#[test]
fn a_running_job_refuses_everyone_including_its_own_node() {
    let (mut a, mut b) = workers();
    a.gives(&start(""), "job");
    let before = a.all_locks();
    assert!(!b.starts(""));
    assert!(!a.starts(""));
    assert!(!a.starts(PERMANENT));
    assert_eq!(a.all_locks(), before);
    b.sees_job(
        "name, job, node, state, attempt, finished_at",
        "job|job|a|running|1|NULL",
    );
}

#[test]
fn a_temporary_job_is_freed_when_it_finishes() {
    let (mut a, mut b) = workers();
    assert!(a.starts(""));
    assert!(a.finishes());
    b.gives("SELECT name FROM beehive_held_locks", "");
    assert!(b.starts(""));
    b.sees_job("node, state, attempt", "b|running|1");
}

#[test]
fn a_permanent_job_stays_as_a_record() {
    let (mut a, mut b) = workers();
    assert!(a.starts(PERMANENT));
    assert!(a.finishes());
    assert!(!a.starts(PERMANENT));
    assert!(!b.starts(PERMANENT));
    assert!(!b.starts(""));
    assert!(!b.tries("job"));
    b.sees_job("node, state, finished_at > started_at", "a|finished|t");
}

#[test]
fn release_lets_a_permanent_job_run_again() {
    let (mut a, mut b) = workers();
    assert!(a.starts(PERMANENT) && a.finishes());
    assert!(!b.is("SELECT beehive_release('job')"));
    assert!(a.is("SELECT beehive_release('job')"));
    assert!(b.starts(PERMANENT));
}

#[test]
fn force_unlock_lets_a_permanent_job_run_again() {
    let (mut a, mut b) = workers();
    assert!(a.starts(PERMANENT) && a.finishes());
    b.gives("SELECT beehive_force_unlock('job')", "1");
    assert!(b.starts(PERMANENT));
}

#[test]
fn release_node_leaves_job_records() {
    let (mut a, mut b) = workers();
    a.run(
        "SELECT beehive_job_finish(beehive_job_start('finished', permanent => true)),
                beehive_job_start('unfinished', permanent => true), beehive_job_start('temporary')",
    );
    a.gives("SELECT beehive_release_node()", "1");
    b.gives(
        "SELECT beehive_job_start('finished'), beehive_job_start('unfinished'),
                beehive_job_start('temporary')",
        "NULL|NULL|temporary",
    );
}

#[test]
fn only_the_jobs_node_finishes_it() {
    let (mut a, mut b) = workers();
    assert!(!b.finishes());
    b.gives("SELECT name FROM beehive_locks", "");
    assert!(a.starts(""));
    assert!(!b.finishes());
    b.sees_job("node, state", "a|running");
}

#[test]
fn finishing_again_changes_nothing() {
    let (mut a, mut b) = workers();
    assert!(a.starts("") && a.finishes());
    assert!(b.starts(PERMANENT));
    assert!(!a.finishes());
    assert!(b.finishes());
    let record = b.rows("TABLE beehive_jobs");
    b.finishes();
    assert_eq!(b.rows("TABLE beehive_jobs"), record);
}

#[test]
fn a_job_lock_is_an_ordinary_lock() {
    let (mut a, mut b) = workers();
    let earlier = b.takes("job");
    assert!(!a.starts(""));
    assert!(!b.starts(""));
    b.sees_job("name", "");
    b.run("SELECT beehive_unlock('job')");

    assert!(a.starts("description => 'nightly report'"));
    assert!(!b.tries("job"));
    b.sees(
        "job",
        &format!("state, node, mode, description, token > {earlier}"),
        "held|a|exclusive|nightly report|t",
    );
    a.run("SELECT beehive_guard('job'), beehive_unlock('job')");
    assert!(b.tries("job"));
    b.sees_job("name", "");
}

#[test]
fn finishing_wakes_an_ordinary_waiter() {
    let (mut a, b) = workers();
    assert!(a.starts(""));
    let waiter = b.block("SELECT beehive_acquire('job') > 0");
    assert!(a.finishes());
    assert_eq!(waiter.text(), "t");
}

#[test]
fn hold_at_least_keeps_a_finished_job_taken_counting_from_its_start() {
    let (mut a, mut b) = workers();
    assert!(a.starts("hold_at_least => '1 hour'") && a.finishes());
    a.run("SELECT beehive_heartbeat(), beehive_release_node()");
    assert!(!a.starts(""));
    assert!(!b.starts(""));
    b.sees_job(&format!("state, {KEPT}"), "finished|3600");
}

#[test]
fn hold_at_least_runs_out() {
    let (mut a, mut b) = workers();
    assert!(a.starts("hold_at_least => '300 ms'"));
    let started = a.text("SELECT started_at FROM beehive_jobs");
    assert!(a.finishes());
    b.wait_until(&format!("{} IS NOT NULL", start("")));
    let waited = format!("started_at >= timestamptz '{started}' + '300 ms', attempt");
    b.sees_job(&waited, "t|1");
    b.gives("SELECT event FROM beehive_events", "");
}

#[test]
fn a_job_that_outlasts_hold_at_least_is_freed_when_it_finishes() {
    let (mut a, mut b) = workers();
    assert!(a.starts("hold_at_least => '1 ms'"));
    a.run("SELECT pg_sleep(0.01)");
    assert!(!b.starts(""));
    assert!(a.finishes());
    assert!(b.starts(""));
}

#[test]
fn of_five_hosts_one_runs_each_days_job() {
    let mut hosts = Database::new().nodes(5);
    for day in 0..100 {
        let ran = race(&mut hosts, |_, host| {
            let name = host.text(&start(&format!(
                "{PERMANENT}, every => '1 day', at => date '2024-01-01' + {day}"
            )));
            name != "NULL" && host.is(&format!("SELECT beehive_job_finish('{name}')"))
        });
        assert_eq!(ran.iter().filter(|&&ran| ran).count(), 1, "day {day}");
    }
    hosts[0].gives(
        "SELECT job, state, count(*) FROM beehive_jobs GROUP BY job, state",
        "job|finished|100",
    );
}
