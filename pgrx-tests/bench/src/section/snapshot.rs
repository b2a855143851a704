//! Each kind of call under an old snapshot, which keeps every dead row that the calls leave.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use beehive_tests::{Conn, Database, Server, together};

use super::unflushed;
use crate::client::Sql;
use crate::options::Options;
use crate::race::{Entry, sliced_race};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table, clients};
use crate::series::grouped;
use crate::turn::worker;

const FRESH: &str = "no old snapshot, µs";
const AGED: &str = "an old snapshot, µs";

const REPEATS_A_STATEMENT: u32 = 500;
/// Calls that slow down with each repeat could take hours to finish them all.
const LONGEST_AGEING: Duration = Duration::from_secs(240);

/// Calls that leave the lock `x` as they found it, so that they can be repeated.
struct Kind {
    name: &'static str,
    /// Whether several nodes can make the calls on `x` at once, each with the same results.
    is_concurrent: bool,
    /// What each node does first.
    setup: &'static str,
    /// Each is a transaction, and returns true if it did what it should.
    calls: &'static [&'static str],
}

const NOTHING: &str = "SELECT true";
const TAKE: &str = "SELECT beehive_try_acquire('x')";
const SHARE: &str = "SELECT beehive_acquire('x', shared => true, wait => '0') > 0";
const RELEASE: &str = "SELECT beehive_release('x')";
const REQUEST: &str = "SELECT true FROM beehive_request('x')";
const OTHER_TAKES: &str = "SELECT beehive_try_acquire('x', 'other')";
const OTHER_KEEPS: &str = "SELECT beehive_try_acquire('x', 'other', lease => '1 day')";
const OTHER_RELEASES: &str = "SELECT beehive_release('x', 'other')";
const HEARTBEAT: &str = "SELECT beehive_heartbeat() = '{}'";
const RENEW: &str = "SELECT beehive_renew('x') > now()";

const fn alone(name: &'static str, calls: &'static [&'static str]) -> Kind {
    Kind {
        name,
        is_concurrent: false,
        setup: NOTHING,
        calls,
    }
}

const fn concurrent(
    name: &'static str,
    setup: &'static str,
    calls: &'static [&'static str],
) -> Kind {
    Kind {
        name,
        is_concurrent: true,
        setup,
        calls,
    }
}

/// The longest come first, so that the cores finish ageing them at about the same time.
const KINDS: [Kind; 14] = [
    alone(
        "request, await and release, behind a holder",
        &[
            OTHER_TAKES,
            REQUEST,
            OTHER_RELEASES,
            "SELECT beehive_await('x', wait => '0') > 0",
            RELEASE,
        ],
    ),
    alone(
        "takeover, and the loser's heartbeat",
        &[
            "SELECT beehive_try_acquire('x', 'loser', lease => '1 us')",
            TAKE,
            "SELECT beehive_heartbeat('loser') = '{x}'",
            RELEASE,
        ],
    ),
    alone(
        "acquire and force_unlock",
        &[OTHER_TAKES, "SELECT beehive_force_unlock('x') = 1"],
    ),
    alone(
        "acquire, status and release",
        &[
            TAKE,
            "SELECT state = 'held' FROM beehive_status('x')",
            RELEASE,
        ],
    ),
    alone(
        "acquire_all, heartbeat and release_node",
        &[
            "SELECT beehive_acquire_all('{x,y}', wait => '0')",
            HEARTBEAT,
            "SELECT beehive_release_node() = 2",
        ],
    ),
    alone(
        "job start and finish",
        &[
            "SELECT beehive_job_start('x') = 'x'",
            "SELECT beehive_job_finish('x')",
        ],
    ),
    alone("exclusive acquire and release", &[TAKE, RELEASE]),
    concurrent("shared acquire and release", NOTHING, &[SHARE, RELEASE]),
    concurrent(
        "semaphore acquire and release",
        NOTHING,
        &[
            "SELECT beehive_acquire('x', permits => 64, wait => '0') > 0",
            RELEASE,
        ],
    ),
    concurrent("request and cancel", OTHER_KEEPS, &[REQUEST, RELEASE]),
    Kind {
        setup: TAKE,
        ..alone(
            "exclusive renewal and guard",
            &[RENEW, "SELECT true FROM beehive_guard('x')"],
        )
    },
    concurrent("shared renewal", SHARE, &[RENEW]),
    concurrent("heartbeat", SHARE, &[HEARTBEAT]),
    concurrent(
        "refused try",
        OTHER_KEEPS,
        &["SELECT NOT beehive_try_acquire('x')"],
    ),
];

const BE_NODE: &str = "SELECT set_config('beehive.node_id', 'node-' || $1, false)";

/// A database in which one kind of call has been repeated under a snapshot that is still open.
struct Aged {
    database: Database,
    repeats: u32,
    _snapshot: Conn,
}

impl Kind {
    fn age(&self, database: Database, wanted: u32) -> Aged {
        let (mut snapshot, mut conn) = (database.connect(), database.connect());
        snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        conn.run(&BE_NODE.replace("$1", "0"));
        assert!(conn.is(self.setup), "{}", self.setup);
        let step = |call| format!("ASSERT ({call}), $call${call}$call$; COMMIT;");
        let body = String::from_iter(self.calls.iter().map(step));
        let batch =
            format!("DO $$ BEGIN FOR n IN 1..{REPEATS_A_STATEMENT} LOOP {body} END LOOP; END $$");
        let (start, mut repeats) = (Instant::now(), 0);
        while repeats < wanted && start.elapsed() < LONGEST_AGEING {
            conn.run(&batch);
            repeats += REPEATS_A_STATEMENT;
        }
        let seconds = start.elapsed().as_secs();
        eprintln!("  {}: {} in {seconds} s", self.name, grouped(repeats));
        Aged {
            database,
            repeats,
            _snapshot: snapshot,
        }
    }

    fn entry<'a>(&'a self, label: &str, database: &'a Database) -> Entry<'a> {
        let call = |sql: &mut Sql, call| assert!(sql.call(call, &[]).boolean(), "{call}");
        Entry::each(label, move |index| {
            let mut sql = Sql::connect(database);
            sql.call(BE_NODE, &[&index.to_string()]);
            call(&mut sql, self.setup);
            worker(move || self.calls.iter().for_each(|it| call(&mut sql, it)))
        })
    }
}

/// Ages a database for each kind, on as many cores as there are.
fn age_all(server: &Server, repeats: u32) -> Vec<Aged> {
    let create = |index| server.create_database(&format!("aged_{index}"));
    let (databases, next) = (
        Vec::from_iter((0..KINDS.len()).map(create)),
        AtomicUsize::new(0),
    );
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let by_core = together(cores, |_| {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let age = |at: usize| (at, KINDS[at].age(databases[at].clone(), repeats));
        Vec::from_iter(indexes.take_while(|at| *at < KINDS.len()).map(age))
    });
    let mut aged = Vec::from_iter(by_core.into_iter().flatten());
    aged.sort_by_key(|(index, _)| *index);
    aged.into_iter().map(|(_, aged)| aged).collect()
}

pub fn run(options: &Options, report: &mut Report) {
    // Autovacuum could remove nothing, and would only take a core at random moments.
    let server = unflushed().set("autovacuum", "off").start();
    let (fresh_server, wanted) = (unflushed().start(), options.crowd());
    let title = format!("Calls after {} of their kind", grouped(wanted));
    let mut table = Table::new(&title, [FRESH, AGED]);
    for (index, (kind, aged)) in KINDS.iter().zip(age_all(&server, wanted)).enumerate() {
        let fresh = fresh_server.create_database(&format!("fresh_{index}"));
        let entries = [kind.entry(FRESH, &fresh), kind.entry(AGED, &aged.database)];
        let counts: &[u32] = if kind.is_concurrent {
            &options.clients
        } else {
            &[1]
        };
        let results = sliced_race(options, options.rounds, counts, &entries);
        for &count in counts {
            let mean_us = |name| results.series(name, count, |it| 1e6 * f64::from(count) / it.rate);
            let label = format!("{}, {}", kind.name, clients(count));
            table.row(&label, [FRESH, AGED].map(mean_us));
            let what = format!("{label}: time with an old snapshot ÷ without");
            report.target(&what, mean_us(AGED).over(&mean_us(FRESH)), AtMost(1.5));
        }
        if aged.repeats < wanted {
            let what = format!("{}: repeats made before that measurement", kind.name);
            report.target(&what, f64::from(aged.repeats), AtLeast(wanted.into()));
        }
    }
    report.table(table);
}
