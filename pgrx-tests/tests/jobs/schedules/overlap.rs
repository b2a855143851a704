//! Runs that come due while an earlier one is running.

use super::support::{Schedules, hosts};

const OVERLAP: &str = "overlap => true, backoff => '0'";

#[test]
fn a_run_waits_for_the_one_before_and_is_missed_once_the_next_is_due() {
    let (mut a, mut b) = hosts();
    let slow = a.claims("03:00", "", "03:00 #1");
    b.gets_nothing("04:00", "");
    b.sees_runs(&["03:00 #1 a running"]);
    b.gets_nothing("05:00", "");
    b.sees_runs(&["03:00 #1 a running", "04:00 missed"]);
    assert!(a.finishes(&slow));
    b.claims("05:01", "", "05:00 #1");
}

#[test]
fn a_retry_waits_for_a_later_run() {
    let (mut a, mut b) = hosts();
    let first = a.claims("03:00", "", "03:00 #1");
    assert!(a.reports_failure(&first));
    let later = a.claims("04:00", "backoff => '1 hour'", "04:00 #1");
    b.gets_nothing("04:00", "backoff => '0'");
    assert!(a.finishes(&later));
    b.claims("04:00", "backoff => '0'", "03:00 #2");
}

#[test]
fn an_expired_attempt_is_ended_before_the_next_run_begins() {
    let (mut a, mut b) = hosts();
    let lost = a.claims("03:00", "lease => '1 ms', max_attempts => 1", "03:00 #1");
    b.claims_soon("04:00", "max_attempts => 1", "04:00 #1");
    a.fails(&format!("SELECT beehive_renew('{}')", lost.name), "55000");
}

#[test]
fn with_overlap_each_run_has_its_own_hold_and_attempts() {
    let (mut a, mut b) = hosts();
    let first = a.claims("03:00", OVERLAP, "03:00 #1");
    b.gets_nothing("03:00", OVERLAP);
    let second = a.claims("04:00", OVERLAP, "04:00 #1");
    let third = b.claims("05:00", OVERLAP, "05:00 #1");
    assert!(b.finishes(&third) && a.reports_failure(&first));
    b.claims("05:00", OVERLAP, "03:00 #2");
    assert!(a.finishes(&second));
    b.gets_nothing("06:00", "");
    b.sees_runs(&[
        "03:00 #1 a failed",
        "03:00 #2 b running",
        "04:00 #1 a succeeded",
        "05:00 #1 b succeeded",
    ]);
}
