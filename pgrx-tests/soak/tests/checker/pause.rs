//! Histories in which a lagging standby is promoted, and pauses.

use beehive_soak::check::Kind::*;
use beehive_soak::history::{Attempt, FaultKind, Op, Reply};

use crate::story::{Story, failed, held, ms};

/// The standby has node 1's hold if `lag_from` is after 10. It pauses from 30 to 200.
fn promoted(lag_from: u64) -> Story {
    let mut story = Story::with_holder();
    story.promote_lagging(lag_from..30);
    story.pause(30..200);
    story
}

#[test]
fn nothing_is_granted_and_no_heartbeat_succeeds_until_the_pause_is_over() {
    for (op, reply) in [
        (Op::TryAcquire, held(2)),
        (Op::RolledBackJob, Reply::Done),
        (Op::Heartbeat, Reply::Heartbeat { lost: [].into() }),
    ] {
        for (told, verdict) in [(199, vec![PauseCutShort]), (200, vec![])] {
            let mut story = promoted(0);
            story.call(2, 190..told, op, reply.clone());
            assert_eq!(story.verdict(), verdict, "{op} told at {told}");
        }
    }
}

#[test]
fn no_run_is_claimed_during_the_pause_but_the_old_primarys_answer_may_come_late() {
    for (server, verdict) in [(1, vec![PauseCutShort]), (0, vec![])] {
        let mut story = promoted(0);
        story.history.schedule.attempts.push(Attempt {
            run: 0,
            server,
            certain: ms(50)..ms(60),
            success: None,
        });
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_holder_carries_on_if_the_standby_has_its_hold_as_live() {
    for op in [Op::Renew, Op::GuardedWrite] {
        for refusal in [failed("57P03"), Reply::Lost] {
            for (lag_from, told, verdict) in
                [(20, 99, vec![HoldLost]), (20, 100, vec![]), (5, 99, vec![])]
            {
                let mut story = promoted(lag_from);
                story.call(1, 35..36, Op::Renew, failed("57P01")).server = 0;
                story.call(1, 40..told, op, refusal.clone());
                assert_eq!(story.verdict(), verdict, "{op} {refusal} {lag_from} {told}");
            }
        }
    }
}

#[test]
fn a_renewal_that_the_standby_missed_does_not_keep_a_hold_live_there() {
    for (lag_from, verdict) in [(70, vec![HoldLost]), (50, vec![])] {
        let mut story = Story::with_holder();
        story.call(1, 55..60, Op::Renew, held(1));
        story.promote_lagging(lag_from..110);
        story.pause(110..300);
        story.call(1, 120..130, Op::Renew, failed("57P03"));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_try_for_the_callers_own_hold_is_refused_only_during_the_pause() {
    for (sent, verdict) in [(190, vec![]), (200, vec![HoldLost])] {
        let mut story = promoted(20);
        story.call(1, 150..160, Op::Renew, held(1));
        story.call(1, sent..210, Op::Reacquire, Reply::Refused);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn only_a_heartbeat_is_put_off_after_the_pause() {
    for (op, pause_ends, verdict) in [
        (Op::Renew, Some(9_500), vec![]),
        (Op::Renew, Some(8_500), vec![UnexpectedError]),
        (Op::Heartbeat, Some(8_500), vec![]),
        (Op::Heartbeat, None, vec![UnexpectedError]),
        (Op::TryAcquire, Some(9_500), vec![UnexpectedError]),
    ] {
        let mut story = Story::default();
        story.promote_lagging(0..10);
        if let Some(end) = pause_ends {
            story.pause(10..end);
        }
        story.call(1, 8_000..8_010, Op::TryAcquire, Reply::Refused);
        story.call(1, 9_000..9_010, op, failed("57P03"));
        assert_eq!(story.verdict(), verdict, "{op} {pause_ends:?}");
    }
}

#[test]
fn only_a_permanent_job_waits_for_an_asynchronous_standby() {
    for (op, kind, verdict) in [
        (Op::PermanentJob, FaultKind::CancelQueries, vec![]),
        (Op::PermanentJob, FaultKind::Dump, vec![UnexpectedError]),
        (
            Op::TryAcquire,
            FaultKind::CancelQueries,
            vec![UnexpectedError],
        ),
    ] {
        let mut story = Story::default();
        (story.history.has_patroni, story.history.is_asynchronous) = (true, true);
        story.fault(kind, 0..100, &[]);
        story.call(1, 10..20, op, failed("08007"));
        assert_eq!(story.verdict(), verdict, "{op} {kind}");
    }
}

#[test]
fn a_holder_that_carries_on_is_one_holder_until_its_renewed_lease_ends() {
    for (token, rival_told, verdict) in [
        (1, 140, vec![]),
        (1, 139, vec![Overlap]),
        (1, 60, vec![Overlap]),
        (2, 140, vec![Overlap]),
    ] {
        let mut story = Story::with_holder();
        story.promote_lagging(20..30);
        story.call(
            1,
            32..35,
            Op::GuardedWrite,
            Reply::Committed { durable: true },
        );
        story.call(1, 40..50, Op::Renew, held(token));
        story.grant(2, 55..rival_told, 3);
        assert_eq!(story.verdict(), verdict, "{token} {rival_told}");
    }
}
