//! A primary and an asynchronous standby with no beehive setting. Leaders hold offices on leases of up
//! to 30 s, the standby misses the last grants, the primary is killed and the standby promoted.

use std::time::Duration;

use beehive_soak::check::{self, Kind};
use beehive_soak::history::{Event, History, Op, Pool, Reply};
use beehive_soak::{Options, report};
use clap::Parser;

const PAUSE: Duration = Duration::from_secs(30);

/// How soon after the pause some client must have asked and been answered, on a busy machine.
const SLACK: Duration = Duration::from_secs(5);

fn fail_over(more_args: &[&str]) -> History {
    let args = "soak --seed 1 --seconds 0 --setup async --fault promote_stalled";
    beehive_soak::run(&Options::parse_from(
        args.split(' ').chain(more_args.iter().copied()),
    ))
}

fn is_grant(event: &Event) -> bool {
    event.op.contends() && event.reply.is_success()
}

/// The first primary's grants of offices: those that the standby got, and those that it missed.
fn leaders(history: &History) -> (Vec<&Event>, Vec<&Event>) {
    let is_of_office = |event: &Event| event.lock.is_some_and(|lock| lock.pool == Pool::Office);
    let events = history.events.iter();
    let grants = events.filter(|event| event.server == 0 && is_of_office(event) && is_grant(event));
    let (missed, known): (Vec<_>, Vec<_>) = grants.partition(|grant| history.may_have_lost(grant));
    assert_eq!((known.len(), missed.len()), (3, 3));
    (known, missed)
}

/// A leader's calls to the promoted standby. Each passes the token of its `grant`.
fn calls_after_failover<'h>(history: &'h History, grant: &Event) -> Vec<&'h Event> {
    let events = history.events.iter();
    Vec::from_iter(events.filter(|event| event.node == grant.node && event.server == 1))
}

#[test]
fn known_leaders_carry_on_and_new_locks_are_granted_after_thirty_seconds() {
    let history = fail_over(&[]);
    let violations = check::promises(&history);
    report::verdict(1, &history, &violations);
    assert!(violations.is_empty());

    let promoted = history.pauses().next().expect("a promotion").from;
    let on_standby = || history.events.iter().filter(|event| event.server == 1);
    let opened = on_standby().map(|event| event.sent).min().expect("a call");
    let grants = || on_standby().filter(|event| is_grant(event));
    let first_grant = grants().map(|grant| grant.told).min().expect("a grant");
    println!(
        "first grant {:?} after the promotion",
        first_grant - promoted
    );
    assert!((promoted + PAUSE..opened + PAUSE + SLACK).contains(&first_grant));

    let (known, missed) = leaders(&history);
    for grant in known {
        let calls = calls_after_failover(&history, grant);
        if let Some(failed) = calls.iter().find(|call| !call.reply.is_success()) {
            panic!("a known leader was turned away:\n{grant}\n{failed}");
        }
        for op in [Op::Renew, Op::GuardedWrite] {
            let of_kind = || calls.iter().filter(|call| call.op == op);
            assert!(
                of_kind().any(|call| call.told < promoted + PAUSE),
                "{op} in the pause: {grant}"
            );
            assert!(
                of_kind().any(|call| call.sent > first_grant),
                "{op} after it: {grant}"
            );
        }
        assert!(grants().all(|other| other.lock != grant.lock), "{grant}");
    }
    for grant in missed {
        let calls = calls_after_failover(&history, grant);
        let is_told_in_the_pause =
            |call: &Event| matches!(call.reply, Reply::Lost) && call.told < promoted + PAUSE;
        assert!(
            matches!(calls[..], [only] if is_told_in_the_pause(only)),
            "{grant}\n{calls:?}"
        );
        assert!(grants().any(|other| other.lock == grant.lock), "{grant}");
    }
}

#[test]
fn with_no_pause_an_office_whose_grant_was_missed_gets_a_second_holder() {
    let history = fail_over(&["--set", "beehive.failover_quiet=0"]);
    let violations = check::promises(&history);
    report::verdict(1, &history, &violations);

    let (_, missed) = leaders(&history);
    let overlaps = violations.iter().filter(|it| it.kind == Kind::Overlap);
    let mut evidence = overlaps.flat_map(|overlap| &overlap.evidence);
    assert!(evidence.any(|event| missed.iter().any(|grant| grant.node == event.node)));
    assert!(violations.iter().any(|it| it.kind == Kind::PauseCutShort));
}
