use std::ops::Range;

use beehive_soak::check::Kind::*;
use beehive_soak::history::{FaultKind, Op, Pool, Reply, Row};

use crate::story::{Story, failed};

const COMMITTED: Reply = Reply::Committed { durable: true };

impl Story {
    /// A write by `node` with the token of the same number, found at `position` afterwards.
    pub fn write(&mut self, node: u8, commit: Range<u64>, reply: Reply, position: Option<i64>) {
        let (id, token) = (self.history.events.len() as u32, node.into());
        self.call(node, commit, Op::GuardedWrite, reply).row = Some(id);
        let row = position.map(|position| Row {
            id,
            token,
            position,
        });
        self.history.ledger.extend(row);
    }

    /// One in which node 2 took over from node 1, and was told so at 120.
    fn with_successor() -> Self {
        let mut story = Self::with_holder();
        story.grant(2, 110..120, 2);
        story
    }
}

#[test]
fn a_commit_sent_after_a_takeover_is_stale_and_one_that_raced_it_is_not() {
    for (sent, verdict) in [(121, vec![StaleWrite]), (115, vec![])] {
        let mut story = Story::with_successor();
        story.write(1, sent..130, COMMITTED, Some(1));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_writer_must_see_its_predecessors_row_and_have_no_older_token() {
    for (first, second, verdict) in [
        (1, 2, vec![]),
        (1, 1, vec![StaleWrite]),
        (2, 1, vec![StaleWrite]),
    ] {
        let mut story = Story::with_successor();
        story.write(1, 90..150, COMMITTED, Some(first));
        story.write(2, 130..140, COMMITTED, Some(second));
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_refused_commit_writes_nothing() {
    for (position, verdict) in [(Some(1), vec![NotUndone]), (None, vec![])] {
        let mut story = Story::with_successor();
        story.write(1, 130..140, Reply::Lost, position);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn an_unanswered_commit_may_have_happened_but_not_after_a_takeover() {
    for (sent, position, verdict) in [
        (50, None, vec![]),
        (50, Some(1), vec![]),
        (130, Some(1), vec![StaleWrite]),
    ] {
        let mut story = Story::with_successor();
        story.fault(FaultKind::TerminateBackends, 140..150, &[]);
        story.write(1, sent..150, failed("57P01"), position);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_committed_write_stays_unless_it_was_not_flushed_or_not_replicated() {
    for (durable, lag_from, verdict) in [
        (true, 40, vec![WriteLost]),
        (false, 40, vec![]),
        (true, 25, vec![]),
    ] {
        let mut story = Story::with_holder();
        story.write(1, 20..30, Reply::Committed { durable }, None);
        story.promote_lagging(lag_from..50);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_lagging_standby_loses_no_write_that_came_before_one_that_it_has() {
    for (later, position, verdict) in [
        (31..40, Some(1), vec![WriteLost]),
        (25..40, Some(1), vec![]),
        (31..40, None, vec![]),
    ] {
        let mut story = Story::with_holder();
        story.write(1, 20..30, COMMITTED, None);
        story.write(1, later, COMMITTED, position);
        story.promote_lagging(15..50);
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_permanent_job_commits_once_a_period() {
    for (second_period, verdict) in [(1, vec![JobRanTwice]), (2, vec![])] {
        let mut story = Story::default();
        for (node, period) in [(1, 1), (2, second_period)] {
            story.write(node, 0..10, COMMITTED, Some(node.into()));
            let run = story.history.events.last_mut().unwrap();
            (run.op, run.lock) = (Op::PermanentJob, Some(Pool::Period.lock(period)));
        }
        assert_eq!(story.verdict(), verdict);
    }
}

#[test]
fn a_cancelled_commit_writes_nothing() {
    for (position, verdict) in [(Some(1), vec![NotUndone]), (None, vec![])] {
        let mut story = Story::with_holder();
        story.fault(FaultKind::CancelQueries, 0..100, &[]);
        story.write(1, 20..30, failed("57014"), position);
        assert_eq!(story.verdict(), verdict);
    }
}
