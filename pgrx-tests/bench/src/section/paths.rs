//! The cost of a path among few and many held descendants, and of a stored limit and a conversion.

use beehive_tests::{Database, Server};

use crate::contestant::{Beehive, Locks};
use crate::options::Options;
use crate::race::{Entry, race};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::grouped;
use crate::turn::worker;

const SIZES: [u32; 2] = [1000, 100_000];

const PATH: &str = "SELECT beehive_acquire_path($1, $2, wait => '0')";
const IS_REFUSED: &str = "SELECT beehive_acquire_path($1, $2, wait => '0') IS NULL";
const RENEW: &str = "SELECT beehive_renew('tenant/docs/500', 'crowd')";
const PERMIT: &str = "SELECT beehive_acquire($1, $2, permits => 8, wait => '0')";
const WEIGHT: &str = "SELECT beehive_acquire($1, $2, shared => true, weight => 3, wait => '0')";
pub(super) const PLAIN: &str = "SELECT beehive_acquire($1, $2, wait => '0')";
const DOWNGRADE: &str = "SELECT beehive_convert($1, $2, shared => true)";

type Work = fn(&mut Beehive);

pub(super) fn cycle(client: &mut Beehive, acquire: &'static str, name: &str) {
    client.sql.call(acquire, &[name, &client.node]).number();
    client.unlock(name);
}

const IN_TREE: [(&str, Work); 4] = [
    ("acquire and unlock a path of three parts", |client| {
        cycle(client, PATH, "tenant/docs/new");
    }),
    ("acquire and unlock a path of six parts", |client| {
        cycle(client, PATH, "tenant/docs/new/a/b/c");
    }),
    ("refused try of the root", |client| {
        let reply = client.sql.call(IS_REFUSED, &["tenant", &client.node]);
        assert!(reply.boolean(), "the root is granted above held paths");
    }),
    ("renew a path", |client| {
        client.sql.call(RENEW, &[]).number();
    }),
];

const BESIDE: [(&str, Work); 4] = [
    ("a plain lock", |client| cycle(client, PLAIN, "plain")),
    ("the same, made shared in between", |client| {
        client
            .sql
            .call(PLAIN, &["converted", &client.node])
            .number();
        cycle(client, DOWNGRADE, "converted");
    }),
    ("one of the caller's own 8 permits", |client| {
        cycle(client, PERMIT, "semaphore");
    }),
    ("3 permits of a stored limit of 8", |client| {
        cycle(client, WEIGHT, "limited");
    }),
];

fn plant(server: &Server, size: u32) -> Database {
    eprintln!("  taking {} paths", grouped(size));
    let database = server.create_database(&format!("paths_{size}"));
    let taken = database.connect().int(&format!(
        "SELECT beehive_set_permits('limited', 8);
         SELECT count(beehive_acquire_path('tenant/docs/' || n, 'crowd', lease => '1 day'))
         FROM generate_series(1, {size}) n"
    ));
    assert_eq!(taken, i64::from(size));
    database
}

pub(super) fn entry<'a>(label: &str, database: &'a Database, work: Work) -> Entry<'a> {
    Entry::each(label, move |_| {
        let mut client = Beehive::connect(database);
        worker(move || work(&mut client))
    })
}

pub fn run(options: &Options, report: &mut Report) {
    let server = super::unflushed().start();
    let trees = SIZES.map(|size| plant(&server, size));
    let label = |work: &str, size: u32| format!("{work} {size}");
    let mut entries = Vec::from_iter(BESIDE.map(|(name, work)| entry(name, &trees[0], work)));
    for (name, work) in IN_TREE {
        let sizes = SIZES.iter().zip(&trees);
        entries.extend(sizes.map(|(size, tree)| entry(&label(name, *size), tree, work)));
    }
    let results = race(options, &[1], &entries);

    let columns = SIZES.map(|size| format!("among {}, µs", grouped(size)));
    let mut table = Table::new("Paths among held descendants", columns);
    for (name, _) in IN_TREE {
        let [few, many] = SIZES.map(|size| results.median_us(&label(name, size), 1));
        let what = format!("{name}, time among 100,000 ÷ 1,000");
        report.target(&what, many.over(&few), AtMost(2.0));
        table.row(name, [few, many]);
    }
    report.table(table);
    let mut table = Table::new("Acquire and unlock, by kind of hold", ["µs"]);
    for (name, _) in BESIDE {
        table.row(name, [results.median_us(name, 1)]);
    }
    report.table(table);
}
