use std::ops::Range;

use beehive_soak::check::{self, Kind};
use beehive_soak::history::{Hold, Lock, Mode, Op};

use crate::story::{LOCK, Story, hold};

/// After an outage up to 1000, the other locks are soon taken, and this is what happens to `LOCK`.
fn stalls_if(op: Op, mode: Mode, when: Range<u64>) -> Vec<String> {
    let mut story = Story::default();
    story.outage(900..1000);
    for (node, lock) in (2..).zip(Lock::contended().filter(|&lock| lock != LOCK)) {
        let hold = hold(1, Mode::Exclusive);
        story.grant_as(node, 1000..1010, Hold { lock, ..hold }).lock = Some(lock);
    }
    story.grant_as(1, when, hold(1, mode)).op = op;
    let violations = check::promises(&story.history).into_iter();
    let stalls = violations.filter(|violation| violation.kind == Kind::NoProgress);
    stalls.map(|violation| violation.summary).collect()
}

#[test]
fn every_contended_lock_must_change_hands_soon_after_a_fault() {
    assert_eq!(stalls_if(Op::Acquire, Mode::Exclusive, 1000..2000), [""; 0]);
    assert_eq!(
        stalls_if(Op::Acquire, Mode::Exclusive, 1000..30_000),
        ["nobody got leader-0 within 15s of kill_server"]
    );
}

#[test]
fn a_renewal_a_reader_or_an_earlier_call_is_no_progress() {
    assert_eq!(stalls_if(Op::Renew, Mode::Exclusive, 1000..1010).len(), 1);
    assert_eq!(stalls_if(Op::Acquire, Mode::Shared, 1000..1010).len(), 1);
    assert_eq!(stalls_if(Op::Acquire, Mode::Exclusive, 800..1010).len(), 1);
}

#[test]
fn a_run_in_which_some_operation_never_succeeded_proves_too_little() {
    let violations = check::run(&Story::with_holder().history);
    assert!(violations.iter().all(|v| v.kind == Kind::NotExercised));
    let missing: Vec<_> = violations.iter().map(|v| v.summary.as_str()).collect();
    assert!(missing.contains(&"guarded_write never succeeded"));
    assert!(!missing.contains(&"acquire never succeeded"));
}
