//! Histories of the scheduled job.

use beehive_soak::check::{self, Kind};
use beehive_soak::history::RunState::{
    self, Abandoned, Cancelled, Failed, Interrupted, Missed, Skipped, Succeeded, TimedOut,
};
use beehive_soak::history::{
    Attempt, Effect, Fault, FaultKind, History, HostError, Reply, RunRecord,
};
use beehive_soak::limits::ALWAYS_DUE;

use crate::story::{Story, ms};

/// A history whose runs, from 0, have these records.
fn with_runs(runs: &[&[RunState]]) -> History {
    let mut history = History::default();
    for (run, states) in (0..).zip(runs) {
        let mut number = 0;
        for &state in *states {
            let is_attempt = !matches!(state, Missed | Skipped);
            number += i32::from(is_attempt);
            let attempt = if is_attempt { number } else { 0 };
            (history.schedule.records).push(RunRecord {
                run: run * ALWAYS_DUE,
                attempt,
                state,
            });
        }
    }
    history
}

/// An attempt at run 0 that its host was sure of between these moments, and then finished.
fn finished(from: u64, until: u64) -> Attempt {
    Attempt {
        run: 0,
        server: 0,
        certain: ms(from)..ms(until),
        success: Some((0, ms(until))),
    }
}

fn kinds(history: &History) -> Vec<Kind> {
    check::promises(history).iter().map(|it| it.kind).collect()
}

#[test]
fn every_run_has_one_proper_outcome() {
    let verdict = |middle| kinds(&with_runs(&[&[Succeeded], middle, &[Missed]]));
    for proper in [
        &[Missed][..],
        &[Failed, Succeeded],
        &[Abandoned, Failed],
        &[Skipped],
        &[Interrupted, TimedOut, Succeeded],
    ] {
        assert_eq!(verdict(proper), []);
    }
    assert_eq!(verdict(&[Succeeded, Succeeded]), [Kind::JobRanTwice]);
    for improper in [
        &[][..],
        &[Failed],
        &[Succeeded, Failed],
        &[Missed, Succeeded],
        &[Failed, Failed, Succeeded],
        &[Missed, Skipped],
        &[Failed, Interrupted],
        &[Cancelled],
    ] {
        assert_eq!(verdict(improper), [Kind::RunUnaccounted]);
    }
}

#[test]
fn an_attempt_has_one_state() {
    let mut history = with_runs(&[&[Abandoned, Succeeded]]);
    history.schedule.records[1].attempt = 1;
    assert_eq!(kinds(&history), [Kind::RunUnaccounted]);
}

#[test]
fn a_rerun_is_one_more_attempt_at_a_run_that_has_not_succeeded() {
    let verdict = |earlier, states| {
        let mut history = with_runs(&[states]);
        history.schedule.reruns.insert(0, earlier);
        kinds(&history)
    };
    assert_eq!(verdict(0, &[Skipped, Failed]), []);
    assert_eq!(verdict(2, &[Failed, Failed, Succeeded]), []);
    assert_eq!(verdict(1, &[Succeeded, Succeeded]), [Kind::JobRanTwice]);
    for improper in [&[Failed][..], &[Succeeded, Failed], &[Failed; 4]] {
        assert_eq!(verdict(1, improper), [Kind::RunUnaccounted]);
    }
}

#[test]
fn a_cancel_ends_a_run() {
    let verdict = |states| {
        let mut history = with_runs(&[states]);
        history.schedule.cancelled.insert(0);
        kinds(&history)
    };
    assert_eq!(verdict(&[Cancelled]), []);
    assert_eq!(verdict(&[Failed]), []);
    assert_eq!(verdict(&[Succeeded]), [Kind::RecallIgnored]);
    assert_eq!(verdict(&[Cancelled, Failed]), [Kind::RunUnaccounted]);
}

#[test]
fn a_triggered_run_has_an_outcome() {
    let mut history = with_runs(&[&[Succeeded]]);
    history.schedule.triggered.insert(1);
    assert_eq!(kinds(&history), [Kind::RunUnaccounted]);
    history.schedule.records.push(RunRecord {
        run: 1,
        attempt: 1,
        state: Succeeded,
    });
    assert_eq!(kinds(&history), []);
}

#[test]
fn two_hosts_may_finish_one_run_only_if_a_lagging_standby_lost_the_first() {
    let mut history = with_runs(&[&[Succeeded]]);
    let second = Attempt {
        success: Some((1, ms(40))),
        ..finished(30, 40)
    };
    history.schedule.attempts = vec![finished(10, 20), second];
    assert_eq!(kinds(&history), [Kind::JobRanTwice]);
    let (server, since) = (0, ms(15));
    history.faults.push(Fault {
        kind: FaultKind::LaggingFailover,
        start: since,
        end: ms(25),
        effects: vec![Effect::LostCommits { server, since }],
    });
    assert!(!kinds(&history).contains(&Kind::JobRanTwice));

    // A later write of the old primary has survived, so the standby had the first finish too.
    let mut story = Story::default();
    story.history = history;
    story.write(1, 21..22, Reply::Committed { durable: true }, Some(1));
    assert!(story.verdict().contains(&Kind::JobRanTwice));
}

#[test]
fn an_acknowledged_finish_is_recorded() {
    let mut history = with_runs(&[&[Abandoned, Failed]]);
    history.schedule.attempts = vec![finished(10, 20)];
    assert_eq!(kinds(&history), [Kind::WriteLost]);
}

#[test]
fn attempts_at_two_runs_do_not_overlap() {
    for (start, expected) in [(20, &[][..]), (19, &[Kind::Overlap])] {
        let mut history = with_runs(&[&[Succeeded], &[Succeeded]]);
        let next = Attempt {
            run: ALWAYS_DUE,
            ..finished(start, 30)
        };
        history.schedule.attempts = vec![finished(10, 20), next];
        assert_eq!(kinds(&history), expected);
    }
}

#[test]
fn a_step_of_the_clock_explains_a_statement_timeout() {
    for (kind, is_explained) in [(FaultKind::ClockForward, true), (FaultKind::Dump, false)] {
        let mut history = with_runs(&[&[Succeeded]]);
        history.schedule.errors.push(HostError {
            during: ms(10)..ms(20),
            sqlstate: Some("57014".into()),
            message: "canceling statement due to statement timeout".into(),
        });
        history.faults.push(Fault {
            kind,
            start: ms(15),
            end: ms(25),
            effects: Vec::new(),
        });
        let is_reported = kinds(&history).contains(&Kind::UnexpectedError);
        assert_eq!(is_reported, !is_explained);
    }
}
