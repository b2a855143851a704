//! A million locks: taking them in one statement, calls on a table that has them, and keeping them.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use beehive_tests::{Conn, Database};

use super::{Sizes, fleet, postgres};
use crate::contestant::{Beehive, Locks, cycling};
use crate::cost::Cost;
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::AtLeast;
use crate::report::{Question, Report, Table, clients};
use crate::series::{figure, grouped};
use crate::turn::{Worker, timed, worker};

const NODES: u32 = 1000;

/// It keeps the holds' lease, which is the default of 5 minutes.
const RENEW: &str = "SELECT beehive_renew($1, $2) > now() + '299 s'";
const LIST: &str = "SELECT * FROM beehive_list($1)";
const STATUS: &str = "SELECT node FROM beehive_status($1)";
const RELEASE_NODE: &str = "SELECT beehive_release_node($1)";

type Work = fn(Beehive, Picker) -> Worker<'static>;

/// Each work, and the least share of its rate on the small table that it should keep on the large.
const WORKS: [(&str, Work, f64); 8] = [
    (RENEW_ANY, renewing_any, 0.6),
    ("renew one of 1,000 busy locks", renewing, 0.8),
    ("heartbeat", beating, 0.8),
    ("refused try", refusing, 0.8),
    ("try and unlock", taking, 0.8),
    ("status", looking, 0.5),
    ("list ten", listing, 0.5),
    ("take 10 and release the node", releasing, 0.5),
];
const RENEW_ANY: &str = "renew any lock, at random";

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
            entries.push(entry(&label(name, *locks), work, database, *locks));
        }
    }
    tables.iter().for_each(|(_, database, _)| enrol(database));
    let results = race(options, &options.clients, &entries);

    let sizes = [NODES, options.locks()];
    let columns = sizes.map(|locks| format!("{} locks", grouped(locks)));
    let mut table = Table::new("Operations a second, by the size of the table", &columns);
    for (name, _, share) in WORKS {
        for &count in &options.clients {
            let [small, large] = sizes.map(|locks| results.rate(&label(name, locks), count));
            let row = format!("{name}, {}", clients(count));
            table.row(&row, [&small, &large]);
            let what = format!("{row}: {} ÷ 1,000", columns[1]);
            report.target(&what, large.over(&small), AtLeast(share));
        }
    }
    report.table(table);

    let [_, (_, database, locks)] = &tables;
    report_writes(options, report, database, *locks);
    report.under(Question::Cost);
    // The fleet's figures are of heartbeats alone, with no clearing up after the race.
    database.connect().run("VACUUM ANALYZE");
    let nodes = Vec::from_iter((0..NODES).map(|node| lock(node, 0).1));
    fleet::run(options, report, database, &nodes, *locks);

    let live = "SELECT count(*) FROM beehive_held_locks WHERE node LIKE 'owner-%'";
    assert_eq!(database.connect().int(live), i64::from(*locks));
}

fn entry<'a>(label: &str, work: Work, database: &'a Database, locks: u32) -> Entry<'a> {
    Entry::team(label, move |count| {
        let worker = |index| work(Beehive::connect(database), Picker::new(locks, index, count));
        (0..count).map(worker).collect()
    })
}

/// A lock that is seldom renewed gets a new row version more often, and its page is seldom cached.
fn report_writes(options: &Options, report: &mut Report, database: &Database, locks: u32) {
    let renewals = entry(RENEW_ANY, renewing_any, database, locks);
    let (cost, sample) = Cost::of(database, || renewals.run(1, 2 * options.turn));
    let title = format!(
        "The cost of 100 renewals at random among {} locks",
        grouped(locks)
    );
    let mut table = Table::new(&title, ["transaction ids", "dead rows", "bytes of WAL"]);
    let totals = [cost.transaction_ids, cost.dead_rows, cost.wal_bytes];
    let share = |total: f64| figure(100.0 * total / sample.operations as f64);
    table.row("beehive_renew, 1 client", totals.map(share));
    report.table(table);
}

/// Takes the locks in one statement. Each node's are scattered through the table.
fn fill(conn: &mut Conn, locks: u32) -> Duration {
    eprintln!("  taking {} locks", grouped(locks));
    let statement = format!(
        "SELECT count(*) FROM generate_series(0, {locks} - 1) i
         WHERE beehive_try_acquire('lock-' || lpad(i::text, 8, '0'), 'owner-' || i % {NODES})"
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
}

/// Gives each node its first heartbeat. The work `heartbeat` sends the next ones, in each round.
fn enrol(database: &Database) {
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
        format!("lock-{:08}", nth * NODES + node),
        format!("owner-{node}"),
    )
}

fn refusing(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || client.be_refused(&picker.busy_lock().0))
}

fn taking(client: Beehive, picker: Picker) -> Worker<'static> {
    cycling(client, format!("lock-{}-spare", picker.client))
}

fn renew(client: &mut Beehive, (name, node): (String, String)) {
    let has_moved = client.sql.call(RENEW, &[&name, &node]).boolean();
    assert!(has_moved, "renewing {name} did not move its expiry");
}

fn renewing(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || renew(&mut client, picker.busy_lock()))
}

fn renewing_any(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || renew(&mut client, picker.any_lock()))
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

fn listing(mut client: Beehive, mut picker: Picker) -> Worker<'static> {
    worker(move || {
        let (mut prefix, _) = picker.busy_lock();
        prefix.pop();
        assert_eq!(client.sql.call(LIST, &[&prefix]).rows, 10);
    })
}

fn releasing(mut client: Beehive, picker: Picker) -> Worker<'static> {
    let stem = format!("lock-{}-brief", picker.client);
    worker(move || {
        client.take_all(&stem, 10);
        assert_eq!(client.sql.call(RELEASE_NODE, &[&client.node]).number(), 10);
    })
}
