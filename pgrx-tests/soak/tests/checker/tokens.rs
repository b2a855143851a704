use beehive_soak::check::Kind::*;
use beehive_soak::history::{FaultKind, Mode, Op};

use crate::story::{Story, failed, held, hold};

#[test]
fn a_later_grant_has_a_greater_token() {
    for (token, verdict) in [(4, vec![TokenFell]), (5, vec![TokenFell]), (6, vec![])] {
        let mut story = Story::default();
        story.grant(1, 0..10, 5);
        story.grant(2, 200..210, token);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_waiter_is_compared_with_those_served_while_it_waited() {
    let mut story = Story::default();
    story.grant(1, 10..20, 5);
    story.grant(2, 0..200, 4);
    story.call(2, 210..220, Op::Renew, held(4));
    assert_eq!(story.verdict(), [TokenFell]);
}

#[test]
fn a_reply_that_was_held_up_may_carry_an_older_token() {
    let mut story = Story::default();
    story.grant(1, 0..300, 1);
    story.grant(2, 110..120, 2);
    assert_eq!(story.verdict(), []);
}

#[test]
fn readers_are_ordered_only_if_their_calls_were() {
    for (sent, verdict) in [(5, vec![]), (15, vec![TokenFell])] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, hold(2, Mode::Shared));
        story.grant_as(2, sent..20, hold(1, Mode::Shared));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_retry_may_return_the_token_of_the_call_that_went_unanswered() {
    let mut story = Story::default();
    story.fault(FaultKind::TerminateBackends, 0..10, &[]);
    story.call(1, 0..10, Op::AcquireShared, failed("57P01"));
    story.grant_as(2, 20..30, hold(2, Mode::Shared));
    story.grant_as(1, 40..50, hold(1, Mode::Shared));
    assert_eq!(story.verdict(), []);
}

#[test]
fn replacing_a_hold_gives_a_new_token() {
    for (token, verdict) in [(1, vec![TokenFell]), (2, vec![])] {
        let mut story = Story::with_holder();
        story.call(1, 20..30, Op::Replace, held(token));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_lagging_standby_must_not_reuse_a_token_that_it_lost() {
    let mut story = Story::with_holder();
    story.promote_lagging(0..20);
    story.grant(2, 200..210, 1);
    assert_eq!(story.verdict(), [TokenFell]);
}
