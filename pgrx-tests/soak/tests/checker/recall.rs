//! Histories in which an administrator recalls a hold.

use beehive_soak::check::Kind::*;
use beehive_soak::history::{Mode, Op, Reply};

use crate::story::{LOCK, Story, failed, held, hold};

/// Node 1 can count on its hold until 100, and that is recalled between 20 and 30.
fn recalled() -> Story {
    let mut story = Story::with_holder();
    story.call(9, 20..30, Op::Recall, Reply::Done);
    story
}

/// The same for a hold that its connection keeps.
fn recalled_keeper() -> Story {
    let (mut story, mut kept) = (Story::default(), hold(1, Mode::Exclusive));
    kept.terms.keep_alive = true;
    story.grant_as(1, 0..10, kept).op = Op::AcquireKeepAlive;
    story.call(9, 20..30, Op::Recall, Reply::Done);
    story
}

fn heartbeat(is_lost: bool) -> Reply {
    let lost = is_lost.then_some(LOCK).into_iter().collect();
    Reply::Heartbeat { lost }
}

#[test]
fn a_recalled_hold_lasts_for_the_lease_that_its_holder_was_last_told() {
    for (op, reply) in [
        (Op::Renew, Reply::Lost),
        (Op::AttendHold, Reply::Lost),
        (Op::Heartbeat, heartbeat(true)),
    ] {
        for (granted, verdict) in [(99, vec![Overlap]), (100, vec![])] {
            let mut story = recalled();
            story.call(1, 40..45, op, reply.clone());
            story.call(1, 50..55, Op::Heartbeat, heartbeat(false));
            story.grant(2, 60..granted, 2);
            assert_eq!(story.verdict(), verdict);
        }
    }
}

#[test]
fn a_recalled_hold_may_be_released_and_is_there_until_then() {
    for (reply, verdict) in [(Reply::Done, vec![]), (Reply::Lost, vec![HoldLost])] {
        let mut story = recalled();
        story.call(1, 40..45, Op::Renew, Reply::Lost);
        story.call(1, 50..55, Op::Release, reply);
        story.grant(2, 50..60, 2);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_recall_explains_nothing_about_a_later_hold() {
    let mut story = recalled();
    story.grant(2, 100..110, 2);
    story.call(2, 120..130, Op::Renew, Reply::Lost);
    story.call(3, 140..150, Op::Acquire, Reply::Lapsed);
    assert_eq!(story.verdict(), [HoldLost, HoldLost]);
}

#[test]
fn nothing_renews_a_hold_once_its_recall_is_acknowledged() {
    for (op, reply) in [(Op::Renew, held(1)), (Op::Heartbeat, heartbeat(false))] {
        for (sent, verdict) in [(29, vec![]), (31, vec![RecallIgnored])] {
            let mut story = recalled();
            story.call(1, sent..40, op, reply.clone());
            assert_eq!(story.verdict(), verdict);
        }
    }
}

#[test]
fn a_connection_keeps_a_recalled_hold_for_a_lease() {
    for (granted, verdict) in [(119, vec![Overlap]), (120, vec![])] {
        let mut story = recalled_keeper();
        story.grant(2, 60..granted, 2);
        story.call(1, 130..135, Op::Token, Reply::Lost);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn that_connection_may_be_closed_only_then() {
    for (told, verdict) in [(60, vec![UnexpectedError]), (220, vec![])] {
        let mut story = recalled_keeper();
        story.call(1, 50..told, Op::Token, failed("57P01"));
        assert_eq!(story.verdict(), verdict);
    }
}
