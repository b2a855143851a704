//! A job that is one transaction commits at most once a period.

use beehive_tests::{Database, ISOLATION_LEVELS, Locks, race};

use crate::support::{Jobs, start, workers};

const PERMANENT: &str = "permanent => true";

#[test]
fn a_job_runs_again_after_a_rollback_and_not_after_a_commit() {
    let (mut a, mut b) = workers();
    for end in ["ROLLBACK", "COMMIT"] {
        a.run("BEGIN");
        assert!(a.starts(PERMANENT));
        assert!(!b.starts(PERMANENT));
        assert!(a.finishes());
        assert!(!b.starts(PERMANENT));
        a.run(end);
    }
    assert!(!b.starts(PERMANENT));
    b.sees_job("node, state, attempt", "a|finished|1");
}

#[test]
fn a_finish_that_is_rolled_back_leaves_the_job_running() {
    let (mut a, mut b) = workers();
    assert!(a.starts(""));
    a.run("BEGIN");
    assert!(a.finishes());
    assert!(!b.starts(""));
    a.run("ROLLBACK");
    b.sees_job("state, finished_at", "running|NULL");
}

#[test]
fn a_second_connection_of_the_node_does_not_run_it_again() {
    let db = Database::new();
    let mut conns: Vec<_> = (0..4).map(|_| db.node("a")).collect();
    for job in 0..50 {
        let ran = race(&mut conns, |_, conn| {
            conn.is(&format!(
                "SELECT beehive_job_start('{job}', {PERMANENT}) IS NOT NULL"
            ))
        });
        assert_eq!(ran.iter().filter(|&&ran| ran).count(), 1, "job {job}");
    }
}

#[test]
fn a_snapshot_from_before_the_run_does_not_run_it_again() {
    let (mut a, mut b) = workers();
    b.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM beehive_jobs");
    assert!(a.starts(PERMANENT) && a.finishes());
    assert!(!b.starts(PERMANENT));
    b.gives("SELECT pg_current_xact_id_if_assigned(); COMMIT", "NULL");
}

#[test]
fn hosts_that_often_fail_commit_each_periods_work_once() {
    const HOURS: usize = 40;
    let db = Database::new();
    let mut hosts = db.nodes(6);
    hosts[0].run("CREATE TABLE work (hour int)");
    for hour in 0..HOURS {
        let start = start(&format!(
            "{PERMANENT}, every => '1 hour', at => to_timestamp({hour} * 3600)"
        ));
        race(&mut hosts, |index, host| {
            let level = ISOLATION_LEVELS[index % ISOLATION_LEVELS.len()];
            // Each host's first two attempts are undone.
            for end in ["ROLLBACK", "ROLLBACK", "COMMIT"] {
                host.run(&format!(
                    "BEGIN ISOLATION LEVEL {level};
                     INSERT INTO work SELECT {hour} WHERE ({start}) IS NOT NULL; {end}"
                ));
            }
        });
    }
    hosts[0].gives(
        "SELECT count(*), count(DISTINCT hour) FROM work",
        &format!("{HOURS}|{HOURS}"),
    );
    assert_eq!(db.log(), [""; 0]);
}
