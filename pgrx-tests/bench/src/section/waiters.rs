//! What a thousand blocked callers cost, and how fast a lock passes along their queue.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use beehive_tests::{Database, PATIENCE, Server};

use crate::contestant::{ADVISORY, Advisory, BEEHIVE, Beehive, Locks, Queues, fresh};
use crate::cost::percent_of_a_core;
use crate::options::Options;
use crate::report::Bound::{AtLeast, Under};
use crate::report::{Report, Table};
use crate::series::{Series, grouped};

const MANY: usize = 1000;
const FEW: usize = 50;

/// Long enough to take in the slowest of what a waiter does by the clock.
const SHORTEST_WINDOW: Duration = Duration::from_secs(4);
/// Long enough for the lock to pass along a good part of the long queue.
const SHORTEST_TURN: Duration = Duration::from_secs(1);

const KEEP: &str = "SELECT beehive_try_acquire($1, $2, lease => '1 day')";

pub fn run(options: &Options, report: &mut Report) {
    let connections = (MANY + 20).to_string();
    let server = Server::builder()
        .set("max_connections", &connections)
        .start();
    let database = server.create_database("bench");
    let mut callers = Vec::from_iter((0..MANY).map(|_| Beehive::connect(&database)));
    blocked(options, report, &database, &mut callers);

    let [few, many] = by_length(options, &mut callers);
    // PostgreSQL's own queue shows how much of a loss is due to the number of backends alone.
    let mut controls = Vec::from_iter(callers.drain(..).map(|it| Advisory(it.sql)));
    let [control_few, control_many] = by_length(options, &mut controls);
    let mut table = Table::new(
        "Hand-overs of one lock a second, by the length of its queue",
        [BEEHIVE, ADVISORY],
    );
    for (count, rates) in [(FEW, [&few, &control_few]), (MANY, [&many, &control_many])] {
        table.row(&format!("{} callers", grouped(count as u64)), rates);
    }
    report.table(table);
    report.target(
        "hand-overs: 1,000 callers ÷ 50",
        many.over(&few),
        AtLeast(0.7),
    );
}

/// The rates of hand-overs among [`FEW`] and among [`MANY`] of the callers.
fn by_length(options: &Options, callers: &mut [impl Queues]) -> [Series; 2] {
    let round = || [FEW, MANY].map(|count| hand_overs_a_second(options, &mut callers[..count]));
    Series::of_rounds(options.rounds, round)
}

/// Blocks the callers, measures their processor time, and checks that they are then served in order.
fn blocked(options: &Options, report: &mut Report, database: &Database, callers: &mut [Beehive]) {
    let [mut holder, mut runner] = [(); 2].map(|()| Beehive::connect(database));
    for (client, name) in [(&mut holder, "wanted"), (&mut runner, "other")] {
        assert!(client.sql.call(KEEP, &[name, &client.node]).boolean());
    }
    eprintln!("  blocking the callers");
    for caller in callers.iter_mut() {
        caller.block_on("wanted", &mut runner);
    }
    let pids = Vec::from_iter(callers.iter().chain([&holder]).map(|it| it.sql.pid()));
    let window = options.turn.max(SHORTEST_WINDOW);
    let share = |_| percent_of_a_core(&pids, || sleep(window));
    let measure = || Series::from_iter((0..options.rounds).map(share));

    let idle = measure();
    holder.block_on("other", &mut runner);
    let waiting = measure();
    runner.unlock("other");
    holder.wake();
    holder.unlock("wanted");
    for caller in callers {
        caller.wake();
        caller.unlock("wanted");
    }

    let mut table = Table::new("Processor time of 1,000 blocked callers", ["% of a core"]);
    for (case, share) in [("is idle", idle), ("waits for another lock", waiting)] {
        table.row(&format!("their holder {case}"), [&share]);
        let what = format!("1,000 blocked callers whose holder {case}, % of a core");
        report.target(&what, share, Under(10.0));
    }
    report.table(table);
}

/// Each caller waits for one lock, unlocks it at once, and joins the queue again. Counting begins
/// after as many grants as there are callers, when the queue has its full length.
fn hand_overs_a_second<Q: Queues>(options: &Options, callers: &mut [Q]) -> f64 {
    let (name, count) = (fresh("lock"), callers.len() as u32);
    let (grants, last_token) = (AtomicU32::new(0), AtomicI64::new(0));
    let is_over = AtomicBool::new(false);
    let queue = |caller: &mut Q| {
        while !is_over.load(SeqCst) {
            let token = caller.wait_for(&name);
            assert!(
                token.is_none_or(|token| token > last_token.swap(token, SeqCst)),
                "{name} was granted out of order"
            );
            grants.fetch_add(1, SeqCst);
            caller.unlock(&name);
        }
    };
    thread::scope(|scope| {
        for caller in callers {
            scope.spawn(|| queue(caller));
        }
        let spawned = Instant::now();
        let warm = grants.load(SeqCst) + count;
        while grants.load(SeqCst) < warm && spawned.elapsed() < PATIENCE {
            sleep(Duration::from_millis(10));
        }
        let (start, before) = (Instant::now(), grants.load(SeqCst));
        sleep(options.turn.max(SHORTEST_TURN));
        let rate = f64::from(grants.load(SeqCst) - before) / start.elapsed().as_secs_f64();
        is_over.store(true, SeqCst);
        rate
    })
}
