use beehive_soak::check::{self, Kind::*};
use beehive_soak::history::{Hold, Mode, Op, Pool, Reply};

use crate::story::{LOCK, Story, held, hold};

#[test]
fn a_grant_within_anothers_lease_is_an_overlap_proved_by_those_calls_alone() {
    let mut story = Story::with_holder();
    story.call(3, 20..30, Op::TryAcquire, Reply::Refused);
    story.grant(2, 90..99, 2);
    let violations = check::promises(&story.history);
    assert_eq!(story.verdict(), [Overlap]);
    let nodes: Vec<_> = violations[0].evidence.iter().map(|e| e.node.0).collect();
    assert_eq!(nodes, [1, 2]);
}

#[test]
fn a_lease_counts_from_when_it_was_asked_for() {
    let mut story = Story::with_holder();
    story.grant(2, 20..100, 2);
    assert_eq!(story.verdict(), []);
}

#[test]
fn a_hold_ends_when_its_unlock_is_sent() {
    for (told, verdict) in [(49, vec![Overlap]), (51, vec![])] {
        let mut story = Story::with_holder();
        story.call(1, 50..80, Op::Unlock, Reply::Done);
        story.grant(2, 40..told, 2);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn an_unlock_that_was_rolled_back_frees_nothing() {
    let mut story = Story::with_holder();
    story.call(1, 20..30, Op::RolledBackUnlock, Reply::Done);
    story.grant(2, 40..50, 2);
    assert_eq!(story.verdict(), [Overlap]);
}

#[test]
fn a_renewal_or_a_heartbeat_extends_the_lease() {
    let heartbeat = Reply::Heartbeat { lost: [].into() };
    for (op, reply) in [(Op::Renew, held(1)), (Op::Heartbeat, heartbeat)] {
        let mut story = Story::with_holder();
        story.call(1, 80..90, op, reply);
        story.grant(2, 160..170, 2);
        assert_eq!(story.verdict(), [Overlap], "{op}");
    }
}

#[test]
fn a_late_renewal_must_not_succeed_after_a_takeover() {
    for (reply, verdict) in [(held(1), vec![Overlap]), (Reply::Lost, vec![])] {
        let mut story = Story::with_holder();
        story.grant(2, 110..120, 2);
        story.call(2, 130..140, Op::Unlock, Reply::Done);
        story.call(1, 300..310, Op::Renew, reply);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_heartbeat_must_report_a_takeover_until_cleanup_may_have_hidden_it() {
    for (at, lost, verdict) in [
        (300, vec![], vec![Overlap]),
        (300, vec![LOCK], vec![]),
        (60_000, vec![], vec![]),
    ] {
        let mut story = Story::with_holder();
        story.grant(2, 110..120, 2);
        let lost = lost.into();
        story.call(1, at..at + 1, Op::Heartbeat, Reply::Heartbeat { lost });
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn holds_of_different_locks_do_not_conflict() {
    let mut story = Story::with_holder();
    let (lock, other) = (Pool::Leader.lock(1), hold(1, Mode::Exclusive));
    story.grant_as(2, 20..30, Hold { lock, ..other }).lock = Some(lock);
    assert_eq!(story.verdict(), []);
}

#[test]
fn readers_share_with_each_other_and_not_with_a_writer() {
    use Mode::{Exclusive, Shared};
    for (first, second, verdict) in [
        (Shared, Shared, vec![]),
        (Shared, Exclusive, vec![Overlap]),
        (Exclusive, Shared, vec![Overlap]),
    ] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, hold(1, first));
        story.grant_as(2, 20..30, hold(2, second));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_semaphore_has_no_more_holders_than_permits() {
    for (third, verdict) in [(90, vec![TooManyPermits]), (100, vec![])] {
        let mut story = Story::default();
        for (node, at) in [(1, 0), (2, 50), (3, third)] {
            story.grant_as(node, at..at + 1, hold(node.into(), Mode::Permit(2)));
        }
        assert_eq!(story.verdict(), verdict);
    }
}
