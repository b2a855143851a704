use beehive_soak::check::Kind::{ConversionGap, TooManyPermits};
use beehive_soak::history::{Hold, Mode, Op, Pool, Reply};

use crate::story::{Story, held, hold};

fn weighted(token: i64, weight: u8) -> Hold {
    Hold {
        lock: Pool::Weighted.lock(0),
        ..hold(token, Mode::Weight(weight))
    }
}

#[test]
fn weights_never_pass_the_high_limit() {
    for (weight, verdict) in [(1, vec![]), (2, vec![TooManyPermits])] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, weighted(1, 3));
        story.grant_as(2, 5..30, weighted(2, weight));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_lowered_limit_binds_only_the_grants_that_were_asked_for_after_it() {
    for (asked, verdict) in [(25, vec![]), (35, vec![TooManyPermits])] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, weighted(1, 2));
        story.call(9, 20..30, Op::LowerLimit, Reply::Done);
        story.grant_as(2, asked..40, weighted(2, 1));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_writer_within_a_conversion_is_a_gap_unless_the_conversion_failed() {
    for (reply, verdict) in [(held(3), vec![ConversionGap]), (Reply::Lost, vec![])] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, hold(1, Mode::Shared));
        story.call(1, 110..160, Op::Convert, reply);
        story.grant(2, 120..130, 2);
        story.call(2, 135..140, Op::Unlock, Reply::Done);
        assert_eq!(story.verdict(), verdict);
    }
}
