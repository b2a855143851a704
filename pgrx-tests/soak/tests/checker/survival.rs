use beehive_soak::check::Kind::*;
use beehive_soak::history::{Mode, Op, Reply};

use crate::story::{LOCK, Story, held, hold};

/// Node 1 keeps the lock by its connection, and last saw it there at `seen`.
fn kept_alive_until(seen: u64) -> Story {
    let (mut story, mut hold) = (Story::default(), hold(1, Mode::Exclusive));
    hold.terms.keep_alive = true;
    story.grant_as(1, 0..10, hold);
    story.call(1, seen..seen + 1, Op::Token, Reply::Held([hold].into()));
    story
}

#[test]
fn a_hold_is_denied_only_once_its_lease_may_have_run_out() {
    let lost = [LOCK].into();
    for (op, denial) in [
        (Op::Renew, Reply::Lost),
        (Op::Unlock, Reply::Lost),
        (Op::Heartbeat, Reply::Heartbeat { lost }),
        (Op::Reacquire, Reply::Refused),
        (Op::Reacquire, held(2)),
    ] {
        for (told, verdict) in [(99, vec![HoldLost]), (100, vec![])] {
            let mut story = Story::with_holder();
            story.call(1, 50..told, op, denial.clone());
            assert_eq!(story.verdict(), verdict, "{op} told at {told}");
        }
    }
}

#[test]
fn a_hold_that_was_live_at_a_crash_gets_a_whole_lease_after_it() {
    for (down, taken, verdict) in [
        (50, 1099, vec![Overlap]),
        (50, 1100, vec![]),
        (101, 1010, vec![]),
    ] {
        let mut story = Story::with_holder();
        story.outage(down..1000);
        story.grant(2, 1000..taken, 2);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_hold_lasts_through_a_restart_loop() {
    let mut story = Story::with_holder();
    story.outage(50..1000);
    story.outage(1050..2000);
    story.call(1, 2010..2020, Op::Renew, Reply::Lost);
    assert_eq!(story.verdict(), [HoldLost]);
}

#[test]
fn a_synchronous_standby_has_every_grant_and_a_lagging_one_need_not() {
    let (mut synchronous, mut lagging) = (Story::with_holder(), Story::with_holder());
    synchronous.promote(20);
    lagging.promote_lagging(0..20);
    for (mut story, verdict) in [(synchronous, vec![HoldLost]), (lagging, vec![])] {
        story.call(1, 30..40, Op::Renew, Reply::Lost);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_lagging_standby_must_sit_out_the_leases_that_it_lost() {
    let mut story = Story::with_holder();
    story.promote_lagging(0..20);
    story.grant(2, 30..40, 2);
    assert_eq!(story.verdict(), [Overlap]);
}

#[test]
fn a_lagging_standby_may_bring_back_a_hold_whose_takeover_it_lost() {
    let mut story = Story::with_holder();
    story.grant(2, 110..120, 2);
    story.promote_lagging(100..130);
    story.call(1, 300..310, Op::Renew, held(1));
    assert_eq!(story.verdict(), []);
}

#[test]
fn an_old_primary_must_not_go_on_renewing() {
    let mut story = Story::with_holder();
    story.promote(20);
    story.call(1, 90..95, Op::Renew, held(1)).server = 0;
    story.grant(2, 130..140, 2);
    assert_eq!(story.verdict(), [Overlap]);
}

#[test]
fn a_connection_keeps_its_hold_for_as_long_as_it_is_seen_to_live() {
    for (taken, verdict) in [(499, vec![Overlap]), (502, vec![])] {
        let mut story = kept_alive_until(500);
        story.grant(2, 400..taken, 2);
        assert_eq!(story.verdict(), verdict);
    }
    let mut story = kept_alive_until(500);
    story.call(1, 900..910, Op::Token, Reply::Lost);
    assert_eq!(story.verdict(), [HoldLost]);
}

#[test]
fn a_connection_to_an_old_primary_keeps_its_hold_for_one_lease() {
    for (taken, verdict) in [(299, vec![Overlap]), (300, vec![])] {
        let mut story = kept_alive_until(500);
        story.promote(200);
        story.grant(2, 250..taken, 2);
        assert_eq!(story.verdict(), verdict);
    }
}
