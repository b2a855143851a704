use std::ops::Range;

use beehive_soak::check::{self, Kind};
use beehive_soak::history::{Op, Reply};
use beehive_soak::limits::NOTICE;

use crate::story::{Story, held};

const NOTICE_MS: u64 = NOTICE.as_millis() as u64;

/// Application 1 asks at 0, and its work is seen to begin at 10, with token 1 and a lease of 100.
fn with_work(leave: Range<u64>, reply: Reply) -> Story {
    let mut story = Story::default();
    story.history.applications.insert(1, "python".to_owned());
    story.call(1, 0..10, Op::Enter, held(1));
    story.call(1, leave, Op::Leave, reply);
    story
}

/// The verdict if another is granted the lock at 120.
fn overtaken(leave: Range<u64>, reply: Reply) -> Vec<Kind> {
    let mut story = with_work(leave, reply);
    story.grant(2, 110..120, 2);
    story.verdict()
}

fn summaries(story: &Story) -> Vec<String> {
    let violations = check::run(&story.history).into_iter();
    let summaries = violations.map(|violation| violation.summary);
    summaries.filter(|it| it.starts_with("python")).collect()
}

#[test]
fn a_client_that_vouches_for_work_past_its_lease_is_caught() {
    assert_eq!(overtaken(121..130, Reply::Done), [Kind::Overlap]);
}

#[test]
fn work_may_end_as_soon_as_it_is_told_to_leave() {
    assert_eq!(overtaken(119..5000, Reply::Done), []);
}

#[test]
fn a_loss_may_be_heard_of_late_but_the_work_must_be_told() {
    let heard_at = |at| overtaken(at..at + 10, Reply::Lost);
    assert_eq!(heard_at(NOTICE_MS + 119), []);
    assert_eq!(heard_at(NOTICE_MS + 121), [Kind::Overlap]);
}

#[test]
fn work_that_begins_beside_a_holder_is_caught_unless_it_may_be_over() {
    let beside_holder = |reply| {
        let mut story = Story::default();
        story.grant(2, 0..5, 0);
        story
            .history
            .events
            .extend(with_work(20..30, reply).history.events);
        story.verdict()
    };
    assert_eq!(beside_holder(Reply::Done), [Kind::Overlap]);
    assert_eq!(beside_holder(Reply::Lost), []);
}

#[test]
fn even_work_that_is_lost_has_a_token_above_those_from_before_it_asked() {
    let asked_at = |at| {
        let mut story = Story::default();
        story.grant(2, 100..110, 2);
        story.call(1, at..300, Op::Enter, held(1));
        story.call(1, 300..310, Op::Leave, Reply::Lost);
        story.verdict()
    };
    assert_eq!(asked_at(0), []);
    assert_eq!(asked_at(250), [Kind::TokenFell]);
}

#[test]
fn every_application_must_get_a_lock_soon_after_a_fault() {
    let enters = |when, reply| {
        let mut story = with_work(20..30, Reply::Done);
        story.outage(900..1000);
        story.call(1, when, Op::Enter, reply);
        summaries(&story)
    };
    let stalled = ["python got no lock within 15s of kill_server"];
    assert_eq!(enters(1000..2000, held(2)), [""; 0]);
    assert_eq!(enters(1000..2000, Reply::Refused), stalled);
    assert_eq!(enters(800..2000, held(2)), stalled);
    assert_eq!(enters(1000..30_000, held(2)), stalled);
}

#[test]
fn an_application_that_lost_every_lock_proves_too_little() {
    let ends = |reply| summaries(&with_work(20..30, reply));
    assert_eq!(ends(Reply::Done), [""; 0]);
    assert_eq!(ends(Reply::Lost), ["python never kept a lock"]);
}
