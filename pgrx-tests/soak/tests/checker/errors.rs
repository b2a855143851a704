use beehive_soak::check::Kind::*;
use beehive_soak::history::{FaultKind, HostError, Op, Reply};

use crate::story::{Story, failed, ms};

#[test]
fn an_outage_excuses_no_error_of_contention_and_no_internal_one() {
    for sqlstate in ["40001", "40P01", "23505", "55000", "XX000"] {
        let mut story = Story::default();
        story.outage(0..100);
        story.call(1, 10..20, Op::TryAcquire, failed(sqlstate));
        assert_eq!(story.verdict(), [UnexpectedError], "{sqlstate}");
    }
}

#[test]
fn a_disconnection_needs_a_recent_fault_that_disconnects() {
    for (kind, at, verdict) in [
        (FaultKind::KillBackend, 9_000, vec![]),
        (FaultKind::KillBackend, 0, vec![UnexpectedError]),
        (FaultKind::KillBackend, 9_500, vec![UnexpectedError]),
        (FaultKind::Dump, 9_000, vec![UnexpectedError]),
    ] {
        let mut story = Story::default();
        story.fault(kind, at..at + 10, &[]);
        story.call(1, 8_000..8_010, Op::TryAcquire, Reply::Refused);
        story.call(1, 9_100..9_110, Op::TryAcquire, failed("57P01"));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn only_a_client_that_stalled_in_a_transaction_may_be_evicted() {
    for (op, told, verdict) in [
        (Op::RolledBackAcquire, 900, vec![]),
        (Op::RolledBackAcquire, 50, vec![UnexpectedError]),
        (Op::Acquire, 900, vec![UnexpectedError]),
    ] {
        let mut story = Story::default();
        story.call(1, 0..told, op, failed("57P01"));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn only_a_call_that_was_under_way_during_an_upgrade_may_meet_a_mismatch() {
    for (kind, op, sent, verdict) in [
        (FaultKind::Upgrade, Op::Acquire, 150, vec![]),
        (FaultKind::Upgrade, Op::GuardedWrite, 250, vec![]),
        (FaultKind::Upgrade, Op::Acquire, 250, vec![UnexpectedError]),
        (FaultKind::Repack, Op::Acquire, 150, vec![UnexpectedError]),
    ] {
        let mut story = Story::default();
        story.fault(kind, 100..200, &[]);
        story.call(1, 0..10, Op::TryAcquire, Reply::Refused);
        story.call(1, sent..300, op, failed("42P16"));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn what_a_call_reports_is_what_it_did() {
    for (op, told, reply, verdict) in [
        (Op::Probe, 10, Reply::Phantom, vec![NotUndone]),
        (Op::AcquireAll, 10, Reply::Lapsed, vec![HoldLost]),
        (Op::AcquireAll, 900, Reply::Lapsed, vec![]),
    ] {
        let mut story = Story::default();
        story.call(1, 0..told, op, reply);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_hang_and_a_crash_are_violations() {
    let mut story = Story::default();
    story.call(1, 0..100_000, Op::TryAcquire, Reply::Refused);
    story.history.crashes.push("terminated by signal 11".into());
    assert_eq!(story.verdict(), [Crash, Hang]);
}

#[test]
fn an_error_of_a_cancel_a_deadlock_or_a_standby_needs_its_own_cause() {
    use FaultKind::{CancelQueries, Dump, KillBackend, LockTimeout, Switchover, VacuumFull};
    for (has_patroni, kind, sqlstate, is_explained) in [
        (false, CancelQueries, "57014", true),
        (false, LockTimeout, "55P03", true),
        (false, KillBackend, "57014", false),
        (false, VacuumFull, "57014", false),
        (false, VacuumFull, "40P01", true),
        (false, Dump, "40P01", false),
        (false, CancelQueries, "57P01", false),
        (false, CancelQueries, "08007", false),
        (true, CancelQueries, "08007", true),
        (true, Dump, "08007", false),
        (true, Switchover, "25006", true),
        (true, CancelQueries, "25006", false),
        (false, KillBackend, "25006", false),
    ] {
        let mut story = Story::default();
        story.history.has_patroni = has_patroni;
        story.fault(kind, 0..100, &[]);
        story.call(1, 10..20, Op::TryAcquire, failed(sqlstate));
        story.history.schedule.errors.push(HostError {
            during: ms(10)..ms(20),
            sqlstate: Some(sqlstate.into()),
            message: "failed".into(),
        });
        // A host of the scheduled job may be evicted at any time.
        let expected = match sqlstate {
            _ if is_explained => 0,
            "57P01" => 1,
            _ => 2,
        };
        let verdict = vec![UnexpectedError; expected];
        assert_eq!(story.verdict(), verdict, "{kind} {sqlstate}");
    }
}

#[test]
fn a_token_is_withheld_only_after_a_wait_for_the_standby_was_cut_short() {
    for (has_patroni, kind, op, reply, verdict) in [
        (
            true,
            FaultKind::CancelQueries,
            Op::Token,
            Reply::Lost,
            vec![],
        ),
        (
            true,
            FaultKind::CancelQueries,
            Op::TryAcquire,
            Reply::Lapsed,
            vec![],
        ),
        (
            true,
            FaultKind::CancelQueries,
            Op::Renew,
            Reply::Lost,
            vec![HoldLost],
        ),
        (
            true,
            FaultKind::Dump,
            Op::Token,
            Reply::Lost,
            vec![HoldLost],
        ),
        (
            false,
            FaultKind::CancelQueries,
            Op::Token,
            Reply::Lost,
            vec![HoldLost],
        ),
    ] {
        let mut story = Story::with_holder();
        story.history.has_patroni = has_patroni;
        story.fault(kind, 0..100, &[]);
        story.call(1, 20..30, op, reply);
        assert_eq!(story.verdict(), verdict, "{kind} {op}");
    }
}

#[test]
fn a_recall_gives_up_on_a_commit_that_waits_for_a_standby_only_after_three_seconds() {
    for (told, verdict) in [(3100, vec![]), (2900, vec![UnexpectedError])] {
        let mut story = Story::default();
        story.history.has_patroni = true;
        story.fault(FaultKind::FreezePrimary, 0..5000, &[]);
        story.call(1, 100..told, Op::Recall, failed("55P03"));
        assert_eq!(story.verdict(), verdict);
    }
}
