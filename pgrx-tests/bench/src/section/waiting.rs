//! What a blocked caller costs, and how soon it is woken.

use std::mem::swap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::Database;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::postgres;
use crate::contestant::{Beehive, Leases, Locks, Queues, cycling, fresh};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::Under;
use crate::report::{Report, Table};
use crate::series::Series;
use crate::turn::{self, Worker, timed};

const BLOCKED: &str = "from the unlock to a blocked caller's reply";
const UNCONTENDED: &str = "the same two calls and commits, with nobody waiting";

const CALLERS: usize = 80;
/// Long enough to take in the slowest of what a waiter does by the clock.
const SHORTEST_WINDOW: Duration = Duration::from_secs(4);

pub fn handover(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let entries = [
        Entry::each(BLOCKED, |_| passing(&database, to_blocked)),
        Entry::each(UNCONTENDED, |_| passing(&database, to_newcomer)),
    ];
    let results = race(options, &[1], &entries);
    let mut table = Table::new("One hand-over", ["median, µs", "p99, µs"]);
    for name in [BLOCKED, UNCONTENDED] {
        let p99 = results.series(name, 1, |sample| sample.p99_us);
        table.row(name, [results.median_us(name, 1), p99]);
    }
    report.table(table);
    let beyond = results
        .median_us(BLOCKED, 1)
        .minus(&results.median_us(UNCONTENDED, 1));
    report.target("hand-over beyond its commits, µs", beyond, Under(1000.0));
}

/// Two clients that pass a lock back and forth.
fn passing(
    database: &Database,
    pass: fn(&str, &mut Beehive, &mut Beehive) -> Duration,
) -> Worker<'static> {
    let name = fresh("lock");
    let (mut holder, mut next) = (Beehive::connect(database), Beehive::connect(database));
    holder.take(&name);
    Box::new(move || {
        let took = pass(&name, &mut holder, &mut next);
        swap(&mut holder, &mut next);
        took
    })
}

fn to_blocked(name: &str, holder: &mut Beehive, next: &mut Beehive) -> Duration {
    next.block_on(name, holder);
    let start = Instant::now();
    holder.unlock_while(name, || {
        next.wake();
        start.elapsed()
    })
}

fn to_newcomer(name: &str, holder: &mut Beehive, next: &mut Beehive) -> Duration {
    timed(|| {
        holder.unlock(name);
        next.wait_for(name);
    })
}

pub fn idle(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let window = options.turn.max(SHORTEST_WINDOW);
    let quiet = || sleep(window);
    let busy = || {
        turn::run(
            &mut [cycling(Beehive::connect(&database), fresh("lock"))],
            window,
        );
    };
    let cases: [(_, _, &dyn Fn()); 3] = [
        ("on one lock", 1, &quiet),
        ("on a lock each", CALLERS, &quiet),
        ("while another lock is taken and unlocked", CALLERS, &busy),
    ];
    let shares = cases.map(|(case, locks, meanwhile)| {
        eprintln!("  {case}");
        (
            case,
            percent_of_a_core(options, &database, locks, meanwhile),
        )
    });

    let mut table = Table::new("Processor time of 80 blocked callers", ["% of a core"]);
    for (case, share) in &shares {
        table.row(case, [share]);
    }
    report.table(table);
    for (case, share) in shares {
        report.target(
            &format!("80 callers blocked {case}, % of a core"),
            share,
            Under(2.0),
        );
    }
}

/// Blocks the callers, measures them for each round, and checks that all are then served in order.
fn percent_of_a_core(
    options: &Options,
    database: &Database,
    locks: usize,
    meanwhile: &dyn Fn(),
) -> Series {
    let mut holder = Beehive::connect(database);
    let names: Vec<_> = (0..locks).map(|_| fresh("lock")).collect();
    let mut callers: Vec<_> = (0..CALLERS).map(|_| Beehive::connect(database)).collect();
    names.iter().for_each(|name| holder.take(name));
    for (caller, name) in callers.iter_mut().zip(names.iter().cycle()) {
        caller.block_on(name, &mut holder);
    }

    let measure = |_| {
        names.iter().for_each(|name| holder.renew(name));
        let before = backend_cpu(&callers);
        let elapsed = timed(meanwhile);
        100.0 * (backend_cpu(&callers) - before).div_duration_f64(elapsed)
    };
    let shares = (0..options.rounds).map(measure).collect();

    names.iter().for_each(|name| holder.unlock(name));
    for (caller, name) in callers.iter_mut().zip(names.iter().cycle()) {
        caller.wake();
        caller.unlock(name);
    }
    shares
}

fn backend_cpu(callers: &[Beehive]) -> Duration {
    let cpu = |caller: &Beehive| {
        let clock = clock_getcpuclockid(Pid::from_raw(caller.sql.pid()));
        Duration::from(
            clock
                .and_then(|clock| clock.now())
                .expect("a backend's processor time"),
        )
    };
    callers.iter().map(cpu).sum()
}
