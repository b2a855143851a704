//! Following many locks.

use std::time::Instant;

use beehive_tests::{Database, eventually};

use super::postgres;
use crate::client::Sql;
use crate::contestant::{Beehive, Locks, cycling, fresh};
use crate::options::Options;
use crate::race::{Entry, close_race, race};
use crate::report::Bound::{AtLeast, Under};
use crate::report::{Report, Table};
use crate::turn::{Worker, worker};

const VERSION: &str = "CALL beehive_follow($1)";
const FOLLOW: &str = "CALL beehive_follow($1, $2)";
const IS_ASLEEP: &str = "SELECT wait_event_type IS NOT DISTINCT FROM 'Extension'
    FROM pg_stat_get_activity($1)";

const FOLLOWED: u32 = 10_000;
const BYSTANDERS: usize = 20;

const HEARING: &str = "from sending a grant or an unlock to the follower's reply";
const CHANGING: &str = "that grant or unlock alone";
const READING: &str = "the first read of each call";
const BESIDE: &str = "20 followers of other prefixes";
const ALONE: &str = "no follower";

/// Takes `count` locks whose names begin with `prefix`, for longer than any run.
fn fill(database: &Database, prefix: &str, count: u32) {
    let taken = database.connect().int(&format!(
        "SELECT count(*) FROM generate_series(1, {count}) n
         WHERE beehive_try_acquire('{prefix}' || n, 'owner-' || n % 100, lease => '1 day')"
    ));
    assert_eq!(taken, count.into());
}

pub fn follow(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    fill(&database, "m/", FOLLOWED);
    let entries = [
        Entry::each(HEARING, |_| hearing(&database)),
        Entry::each(CHANGING, |_| {
            let (mut changer, mut toggle) = (Sql::connect(&database), Toggle::new());
            worker(move || {
                toggle.send(&mut changer);
                assert!(changer.receive().boolean());
            })
        }),
        Entry::each(READING, |_| {
            let mut sql = Sql::connect(&database);
            worker(move || drop(version(&mut sql, "m/")))
        }),
    ];
    let results = race(options, &[1], &entries);
    let mut table = Table::new("Following 10,000 locks", ["median, µs", "p99, µs"]);
    for name in [HEARING, CHANGING, READING] {
        let p99 = results.series(name, 1, |sample| sample.p99_us);
        table.row(name, [results.median_us(name, 1), p99]);
    }
    report.table(table);
    let heard = results.median_us(HEARING, 1);
    report.target("a follower of 10,000 hears, µs", heard, Under(10_000.0));
    bystanders(options, report, &database);
}

/// Takes and releases one lock among those that are followed, by turns.
struct Toggle {
    name: String,
    is_held: bool,
}

impl Toggle {
    fn new() -> Self {
        let name = fresh(&format!("m/{}", fastrand::u32(..FOLLOWED)));
        let is_held = false;
        Self { name, is_held }
    }

    fn send(&mut self, changer: &mut Sql) {
        const TAKE: &str = "SELECT beehive_try_acquire($1, lease => '1 day')";
        const RELEASE: &str = "SELECT beehive_release($1)";
        changer.send(if self.is_held { RELEASE } else { TAKE }, &[&self.name]);
        self.is_held = !self.is_held;
    }
}

fn version(sql: &mut Sql, prefix: &str) -> String {
    String::from_utf8_lossy(sql.call(VERSION, &[prefix]).bytes()).into_owned()
}

/// Sends a call, and returns once `observer` has seen it go to sleep.
fn begin_following(follower: &mut Sql, prefix: &str, seen: &str, observer: &mut Sql) {
    follower.send(FOLLOW, &[prefix, seen]);
    let pid = follower.pid().to_string();
    eventually("the follower sleeps", || {
        observer.call(IS_ASLEEP, &[&pid]).boolean()
    });
}

fn hearing(database: &Database) -> Worker<'static> {
    let (mut follower, mut changer) = (Sql::connect(database), Sql::connect(database));
    let (mut seen, mut toggle) = (version(&mut follower, "m/"), Toggle::new());
    Box::new(move || {
        begin_following(&mut follower, "m/", &seen, &mut changer);
        let start = Instant::now();
        toggle.send(&mut changer);
        let (reply, took) = (follower.receive(), start.elapsed());
        assert!(changer.receive().boolean());
        assert_ne!(reply.bytes(), seen.as_bytes());
        seen = String::from_utf8_lossy(reply.bytes()).into_owned();
        took
    })
}

/// What followers cost the calls that do not concern them. They are counted for a whole server, so
/// the calls with no follower go to the server of `quiet`.
fn bystanders(options: &Options, report: &mut Report, quiet: &Database) {
    let (_server, followed) = postgres();
    fill(&followed, "m/", FOLLOWED);
    let mut observer = Beehive::connect(&followed);
    let mut followers = [(); BYSTANDERS].map(|()| Sql::connect(&followed));
    let seen = version(&mut observer.sql, "other/");
    for follower in &mut followers {
        begin_following(follower, "other/", &seen, &mut observer.sql);
    }
    let entries = [(BESIDE, &followed), (ALONE, quiet)].map(|(name, database)| {
        Entry::each(name, |_| cycling(Beehive::connect(database), fresh("lock")))
    });
    let results = close_race(options, &entries);
    report.ratio(
        "acquire and unlock",
        &results,
        [BESIDE, ALONE],
        AtLeast(0.9),
    );

    observer.take("other/1");
    for follower in &mut followers {
        assert_ne!(follower.receive().bytes(), seen.as_bytes());
    }
}
