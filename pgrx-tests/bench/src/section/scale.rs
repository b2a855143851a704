//! A million locks: taking them in one statement, and calls on a table that has them.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use beehive_tests::{Conn, Database};

use super::{Sizes, postgres};
use crate::contestant::{Beehive, Leases, Locks, cycling};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::{self, AtLeast};
use crate::report::{Report, Table, clients};
use crate::series::{figure, grouped};
use crate::turn::{Worker, timed, worker};

const NODES: u32 = 1000;

const STATUS: &str = "SELECT node FROM beehive_status($1)";
const RELEASE_NODE: &str = "SELECT beehive_release_node($1)";

type Work = fn(Beehive, Picker) -> Worker<'static>;

/// Each work, and the least share of its rate on the small table that it should keep on the large.
const WORKS: [(&str, Work, Option<Bound>); 7] = [
    ("refused try", refusing, Some(AtLeast(0.8))),
    ("try and unlock", taking, Some(AtLeast(0.8))),
    ("renew", renewing, Some(AtLeast(0.8))),
    ("heartbeat", beating, Some(AtLeast(0.8))),
    ("status", looking, Some(AtLeast(0.5))),
    (
        "take 10 and release the node",
        releasing,
        Some(AtLeast(0.5)),
    ),
    ("renew any lock in the table", renewing_any, None),
];

pub fn run(options: &Options, report: &mut Report) {
    // A server each, so that the large table cannot push the small one out of the buffers.
    let tables = [NODES, options.locks()].map(|locks| {
        let (server, database) = postgres();
        let mut conn = database.connect();
        let took = fill(&mut conn, locks);
        if locks > NODES {
            report_fill(report, &mut conn, locks, took);
        }
        // Else these would come by themselves, in the middle of some turn.
        conn.run("VACUUM ANALYZE");
        conn.run("CHECKPOINT");
        (server, database, locks)
    });
    let label = |work: &str, locks: u32| format!("{work} {locks}");
    let mut entries = Vec::new();
    for (name, work, _) in WORKS {
        for (_, database, locks) in &tables {
            entries.push(Entry::team(&label(name, *locks), move |count| {
                keep_alive(database);
                let worker = |index| {
                    work(
                        Beehive::connect(database),
                        Picker::new(*locks, index, count),
                    )
                };
                (0..count).map(worker).collect()
            }));
        }
    }
    let results = race(options, &options.clients, &entries);

    let sizes = [NODES, options.locks()];
    let columns = sizes.map(|locks| format!("{} locks", grouped(locks)));
    let mut table = Table::new("Operations a second, by the size of the table", &columns);
    let mut targets = Vec::new();
    for (name, _, bound) in WORKS {
        for &count in &options.clients {
            let [small, large] = sizes.map(|locks| results.rate(&label(name, locks), count));
            let row = format!("{name}, {}", clients(count));
            table.row(&row, [&small, &large]);
            targets.extend(bound.map(|bound| (row, large.over(&small), bound)));
        }
    }
    report.table(table);
    for (row, ratio, bound) in targets {
        report.target(&format!("{row}: {} ÷ 1,000", columns[1]), ratio, bound);
    }
}

/// Takes the locks in one statement. Each node's are scattered through the table.
fn fill(conn: &mut Conn, locks: u32) -> Duration {
    eprintln!("  taking {} locks", grouped(locks));
    let statement = format!(
        "SELECT count(*) FROM generate_series(0, {locks} - 1) i
         WHERE beehive_try_acquire('lock-' || i, 'owner-' || i % {NODES}, lease => '30 s')"
    );
    timed(|| {
        assert_eq!(
            conn.int(&statement),
            locks.into(),
            "free locks were refused"
        )
    })
}

fn report_fill(report: &mut Report, conn: &mut Conn, locks: u32, took: Duration) {
    let (peak_mb, sizes) = (peak_memory_kb(conn.pid()) / 1024.0, Sizes::read(conn));
    let title = format!("{} locks in one statement", grouped(locks));
    let mut table = Table::new(&title, ["measured"]);
    for (label, value) in [
        ("seconds", took.as_secs_f64()),
        ("locks a second", f64::from(locks) / took.as_secs_f64()),
        ("backend's peak memory, with shared buffers, MB", peak_mb),
        ("tables, MB", sizes.tables / 1024.0),
        ("indexes, MB", sizes.indexes / 1024.0),
    ] {
        table.row(label, [figure(value)]);
    }
    report.table(table);
    let holds = conn.int("SELECT count(*) FROM beehive_locks WHERE state IN ('held', 'expired')");
    let share = holds as f64 / f64::from(locks);
    report.target(&format!("{title}: holds ÷ names"), share, AtLeast(1.0));
}

fn keep_alive(database: &Database) {
    let healthy = database.connect().int(&format!(
        "SELECT count(*) FROM generate_series(0, {NODES} - 1) i
         WHERE beehive_heartbeat('owner-' || i) = '{{}}'"
    ));
    assert_eq!(healthy, NODES.into(), "nodes have lost locks");
}

fn peak_memory_kb(pid: i32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the backend's status");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok())
        .expect("VmHWM in kB")
}

/// Picks locks at random, from nodes that no other client of the turn acts for.
struct Picker {
    random: fastrand::Rng,
    locks_per_node: u32,
    client: u32,
    clients: u32,
}

impl Picker {
    fn new(locks: u32, client: u32, clients: u32) -> Self {
        static SEEDS: AtomicU64 = AtomicU64::new(0);
        let seed = SEEDS.fetch_add(1, Ordering::Relaxed);
        Self {
            random: fastrand::Rng::with_seed(seed),
            locks_per_node: locks / NODES,
            client,
            clients,
        }
    }

    /// The name and holder of one of 1,000 locks that are spread evenly through the table.
    fn busy_lock(&mut self) -> (String, String) {
        let node = self.node();
        lock(node, node * self.locks_per_node / NODES)
    }

    fn any_lock(&mut self) -> (String, String) {
        lock(self.node(), self.random.u32(..self.locks_per_node))
    }

    fn node(&mut self) -> u32 {
        self.random.u32(..NODES / self.clients) * self.clients + self.client
    }
}

fn lock(node: u32, nth: u32) -> (String, String) {
    (
        format!("lock-{}", nth * NODES + node),
        format!("owner-{node}"),
    )
}

fn refusing(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || client.be_refused(&picker.busy_lock().0))
}

fn taking(client: Beehive, picker: Picker) -> Worker<'static> {
    cycling(client, format!("lock-{}-spare", picker.client))
}

fn renewing(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || {
        let (name, node) = picker.busy_lock();
        client.acting_as(node).renew(&name);
    })
}

fn renewing_any(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || {
        let (name, node) = picker.any_lock();
        client.acting_as(node).renew(&name);
    })
}

fn beating(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || client.acting_as(picker.busy_lock().1).heartbeat())
}

fn looking(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || {
        let (name, node) = picker.busy_lock();
        assert_eq!(client.sql.call(STATUS, &[&name]).bytes(), node.as_bytes());
    })
}

fn releasing(mut client: Beehive, picker: Picker) -> Worker<'static> {
    let stem = format!("lock-{}-brief", picker.client);
    worker(move || {
        client.take_all(&stem, 10);
        assert_eq!(client.sql.call(RELEASE_NODE, &[&client.node]).number(), 10);
    })
}
