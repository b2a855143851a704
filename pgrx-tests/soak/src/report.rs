//! What a run prints.

use std::time::Duration;

use strum::IntoEnumIterator;

use crate::check::{Violation, recovery_times};
use crate::history::{Event, Fault, FaultKind, History, Op, Reply, RunState, Time};

const TICK: Duration = Duration::from_secs(5);

/// One bug breaks a promise many times over, and the first few show it best.
const SHOWN_OF_EACH_KIND: usize = 3;

/// Prints a line of progress every few seconds.
#[derive(Default)]
pub(crate) struct Ticker {
    next: Time,
    shown: usize,
}

impl Ticker {
    pub fn tick(&mut self, now: Time, operations: u64, faults: &[Fault]) {
        if now >= self.next {
            let latest = faults[self.shown..].iter();
            let latest: Vec<_> = latest.map(|fault| fault.kind.to_string()).collect();
            let (seconds, count, latest) = (now.as_secs(), faults.len(), latest.join(", "));
            println!("{seconds:4} s {operations:9} calls {count:4} faults  {latest}");
            (self.next, self.shown) = (now + TICK, count);
        }
    }
}

/// Prints how each kind of operation fared, and how long each kind of fault held things up.
pub fn summary(history: &History) {
    println!("\noperation            succeeded   refused      lost    failed");
    for op in Op::iter().filter(|op| !op.is_order()) {
        let mut counts = [0; 4];
        for event in history.events.iter().filter(|event| event.op == op) {
            counts[column(event)] += 1;
        }
        let [succeeded, refused, lost, failed] = counts;
        println!("{op:20}{succeeded:10}{refused:10}{lost:10}{failed:10}");
    }

    if !history.applications.is_empty() {
        println!("\napplication               kept   refused      lost    failed");
    }
    for (&client, name) in &history.applications {
        let own = history.events.iter().filter(|event| event.client == client);
        let mut counts = [0; 4];
        for end in own.clone().filter(|event| event.reply.holds().is_empty()) {
            counts[column(end)] += 1;
        }
        let [kept, refused, lost, failed] = counts;
        let error = own.rev().find(|event| event.reply.is_failure());
        let error = error.map(|it| format!("  {:.100}", it.reply.to_string()));
        let error = error.unwrap_or_default();
        println!("{name:20}{kept:10}{refused:10}{lost:10}{failed:10}{error}");
    }

    println!("\nscheduled job            count");
    for state in RunState::iter() {
        let records = history.schedule.records.iter();
        let count = records.filter(|record| record.state == state).count();
        println!("{state:22}{count:8}");
    }
    println!("{:22}{:8}", "triggered", history.schedule.triggered.len());
    println!("{:22}{:8}", "rerun", history.schedule.reruns.len());

    println!("\nfault                    count   slowest recovery");
    let times = recovery_times(history);
    for kind in FaultKind::iter() {
        let faults = history.faults.iter().filter(|fault| fault.kind == kind);
        let times = times.iter().filter(|(fault, ..)| fault.kind == kind);
        let times: Option<Vec<_>> = times.map(|&(.., time)| time).collect();
        let slowest = match times.map(|times| times.into_iter().max()) {
            Some(Some(time)) => format!("{:.2} s", time.as_secs_f64()),
            Some(None) => continue,
            None => "never".to_owned(),
        };
        println!("{kind:22}{:8}{slowest:>19}", faults.count());
    }
}

fn column(event: &Event) -> usize {
    match &event.reply {
        Reply::Heartbeat { lost } if !lost.is_empty() => 2,
        reply if reply.is_success() => 0,
        Reply::Refused => 1,
        Reply::Lost | Reply::Lapsed => 2,
        _ => 3,
    }
}

/// Prints the first violations of each kind with their proof, and last the totals.
pub fn verdict(seed: u64, history: &History, violations: &[Violation]) {
    for of_one_kind in violations.chunk_by(|a, b| a.kind == b.kind) {
        for (number, violation) in (1..=SHOWN_OF_EACH_KIND).zip(of_one_kind) {
            let (Violation { kind, summary, .. }, count) = (violation, of_one_kind.len());
            println!("\n{kind} ({number} of {count}): {summary}");
            for fault in faults_near(history, &violation.evidence) {
                println!("  {fault}");
            }
            for event in &violation.evidence {
                println!("  {event}");
            }
        }
    }
    println!("\nseed {seed}: {}", totals(history, violations));
}

/// Words of the form `name=count`, so that a script can add up several runs.
fn totals(history: &History, violations: &[Violation]) -> String {
    let (calls, faults) = (history.events.len(), history.faults.len());
    let mut words = vec![format!(
        "calls={calls} faults={faults} violations={}",
        violations.len()
    )];
    for kind in FaultKind::iter() {
        let count = history.faults.iter().filter(|it| it.kind == kind).count();
        words.extend((count > 0).then(|| format!("{kind}={count}")));
    }
    words.join(" ")
}

/// The last fault that began before these calls, and those that began during them.
fn faults_near<'h>(history: &'h History, events: &[Event]) -> &'h [Fault] {
    let begun_by = |time: Option<Time>| {
        let faults = &history.faults;
        faults.partition_point(|fault| Some(fault.start) <= time)
    };
    let first = begun_by(events.iter().map(|event| event.sent).min());
    let last = begun_by(events.iter().map(|event| event.told).max());
    &history.faults[first.saturating_sub(1)..last]
}
