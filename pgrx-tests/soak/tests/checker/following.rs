use std::ops::Range;

use beehive_soak::check::Kind::ChangeMissed;
use beehive_soak::history::{Op, Reply};

use crate::story::Story;

fn follow(story: &mut Story, when: Range<u64>, version: &str) {
    story.call(9, when, Op::Follow, Reply::Version(version.into()));
}

#[test]
fn a_grant_between_two_calls_changes_the_version() {
    for (second, version, verdict) in [
        (40..50, "a", vec![ChangeMissed]),
        (40..50, "b", vec![]),
        (25..50, "a", vec![]),
        (40..125, "a", vec![]),
    ] {
        let mut story = Story::default();
        follow(&mut story, 0..10, "a");
        story.grant(1, 20..30, 1);
        follow(&mut story, second.clone(), version);
        assert_eq!(story.verdict(), verdict, "{second:?}, {version}");
    }
}

#[test]
fn so_does_a_release_unless_a_crash_may_have_undone_it() {
    for (crashes, verdict) in [(false, vec![ChangeMissed]), (true, vec![])] {
        let mut story = Story::with_holder();
        follow(&mut story, 20..30, "a");
        story.call(1, 40..50, Op::Unlock, Reply::Done);
        if crashes {
            story.outage(55..58);
        }
        follow(&mut story, 60..70, "a");
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_hold_that_came_and_went_between_two_calls_does_not() {
    let mut story = Story::default();
    follow(&mut story, 0..10, "a");
    story.grant(1, 20..30, 1);
    story.call(1, 40..50, Op::Unlock, Reply::Done);
    follow(&mut story, 60..70, "a");
    assert_eq!(story.verdict(), []);
}
