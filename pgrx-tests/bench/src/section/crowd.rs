//! The cost of a call on a lock that has a great many requests or shared holders.

use std::sync::atomic::{AtomicU32, Ordering};

use beehive_tests::{Database, Server};

use super::{for_each_number, unflushed};
use crate::contestant::{Beehive, Locks};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::grouped;
use crate::turn::worker;

// Nobody renews the whole crowd, so its leases must outlast the section.
const REQUEST: &str = "SELECT beehive_request('queued', $1, lease => '1 day')";
const AWAIT: &str = "SELECT beehive_await('queued', $1, wait => '0')";
const SHARE: &str =
    "SELECT beehive_acquire('shared', $1, lease => '1 day', shared => true, wait => '0')";
const PERMIT: &str =
    "SELECT beehive_acquire('shared', $1, lease => '1 day', permits => 100000000, wait => '0')";
const NO_PERMIT: &str = "SELECT beehive_acquire('full', $1, permits => 1, wait => '0') IS NULL";
const RENEW: &str = "SELECT beehive_renew('shared', $1)";

type Work = fn(&Crowd, &mut Beehive);

const WORKS: [(&str, Work); 10] = [
    ("requests: refused try", |_, client| {
        client.be_refused("queued")
    }),
    ("requests: join and leave", |_, client| {
        client.sql.call(REQUEST, &[&client.node]);
        client.unlock("queued");
    }),
    ("requests: renew one", |crowd, client| {
        client.sql.call(REQUEST, &[&crowd.member(crowd.size / 2)]);
    }),
    ("requests: unlock, await and rejoin", Crowd::advance),
    ("expired requests: refused try", |_, client| {
        client.be_refused("abandoned")
    }),
    ("expired requests: refused permit", |_, client| {
        assert!(client.sql.call(NO_PERMIT, &[&client.node]).boolean());
    }),
    ("shared holders: refused try", |_, client| {
        client.be_refused("shared")
    }),
    ("shared holders: acquire and unlock", |_, client| {
        client.sql.call(SHARE, &[&client.node]).number();
        client.unlock("shared");
    }),
    ("shared holders: renew one", |crowd, client| {
        client.sql.call(RENEW, &[&node(crowd.size / 2)]).number();
    }),
    ("shared holders: take a permit and unlock", |_, client| {
        client.sql.call(PERMIT, &[&client.node]).number();
        client.unlock("shared");
    }),
];

/// A database in which the lock `queued` has a holder and `size` requests, and `shared` has `size`
/// holders. `abandoned` and the semaphore `full` each have a holder and `size` expired requests.
struct Crowd {
    database: Database,
    size: u32,
    hand_overs: AtomicU32,
}

fn node(number: u32) -> String {
    format!("member-{number}")
}

impl Crowd {
    fn gather(server: &Server, size: u32) -> Self {
        eprintln!("  gathering crowds of {}", grouped(size));
        let database = server.create_database(&format!("crowd_{size}"));
        let mut conn = database.connect();
        conn.run(
            "SELECT beehive_acquire('queued', 'member-0', '1 day'),
                    beehive_acquire('abandoned', 'holder', '1 day'),
                    beehive_acquire('full', 'holder', '1 day', permits => 1)",
        );
        for condition in [
            "(SELECT true FROM beehive_request('queued', 'member-' || n, '1 day'))",
            "(SELECT true FROM beehive_request('abandoned', 'gone-' || n, '1 us'))",
            "(SELECT true FROM beehive_request('full', 'gone-' || n, '1 us', permits => 1))",
            "beehive_acquire('shared', 'member-' || n, '1 day', shared => true) > 0",
        ] {
            for_each_number(&mut conn, size, condition);
        }
        conn.run("VACUUM ANALYZE");
        Self {
            database,
            size,
            hand_overs: AtomicU32::new(0),
        }
    }

    /// The node at a position in the queue, where the holder is at 0.
    fn member(&self, position: u32) -> String {
        node((self.hand_overs.load(Ordering::Relaxed) + position) % (self.size + 1))
    }

    /// Hands the lock to the head of the queue, and sends its holder to the back.
    fn advance(&self, client: &mut Beehive) {
        client.acting_as(self.member(0)).unlock("queued");
        client.sql.call(AWAIT, &[&self.member(1)]).number();
        client.sql.call(REQUEST, &[&client.node]);
        self.hand_overs.fetch_add(1, Ordering::Relaxed);
    }

    fn assert_whole(&self) {
        let mut conn = self.database.connect();
        let size = i64::from(self.size);
        let queued = "SELECT count(*) FROM beehive_requests WHERE name = 'queued'";
        assert_eq!(conn.int(queued), size);
        assert_eq!(
            conn.int("SELECT count(*) FROM beehive_held_locks"),
            size + 3
        );
    }
}

pub fn run(options: &Options, report: &mut Report) {
    let (server, sizes) = (
        unflushed().start(),
        [options.crowd() / 100, options.crowd()],
    );
    let crowds = sizes.map(|size| Crowd::gather(&server, size));
    let label = |work: &str, size: u32| format!("{work} {size}");
    let mut entries = Vec::new();
    for (name, work) in WORKS {
        for crowd in &crowds {
            entries.push(Entry::each(&label(name, crowd.size), move |_| {
                let mut client = Beehive::connect(&crowd.database);
                worker(move || work(crowd, &mut client))
            }));
        }
    }
    let results = race(options, &[1], &entries);
    crowds.iter().for_each(Crowd::assert_whole);

    let costs = |name| sizes.map(|size| results.median_us(&label(name, size), 1));
    let columns = sizes.map(|size| format!("among {}, µs", grouped(size)));
    let mut table = Table::new("Calls on a crowded lock", columns);
    for (name, _) in WORKS {
        table.row(name, costs(name));
    }
    report.table(table);
    let [small, large] = sizes.map(grouped);
    for (name, _) in WORKS {
        let [few, many] = costs(name);
        report.target(
            &format!("{name}, time among {large} ÷ {small}"),
            many.over(&few),
            AtMost(2.0),
        );
    }
}
