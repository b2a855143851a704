//! The longest that a punctual node waits, while a call works through another lock's or node's rows.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use beehive_tests::{Conn, Database};

use super::{for_each_number, postgres};
use crate::contestant::{Beehive, Leases, Locks, fresh};
use crate::options::Options;
use crate::report::Bound::Under;
use crate::report::{Report, Table};
use crate::series::{figure, grouped};
use crate::turn::timed;

/// Between the punctual node's calls. A delay can hide in it only for as long as this.
const PAUSE: Duration = Duration::from_millis(1);

/// Many rows, and the calls that meet them. `$rows` in a statement stands for their number.
struct Crowd {
    name: &'static str,
    /// Each is true if it has worked, and is evaluated for each number `n` up to that of the rows.
    setup: &'static [&'static str],
    /// They leave the crowd as it is, and are repeated for a turn. Each returns true.
    repeated: &'static [(&'static str, &'static str)],
    /// They change the crowd, and are made once, in this order. Each returns true.
    once: &'static [(&'static str, &'static str)],
}

const REFUSED: (&str, &str) = ("refused try", "SELECT NOT beehive_try_acquire('x')");
const WAIT: (&str, &str) = (
    "wait of 0.1 s",
    "SELECT beehive_acquire('x', wait => '0.1 s') IS NULL",
);
const STATUS: (&str, &str) = ("status", "SELECT count(*) = $rows FROM beehive_status('x')");
const DESCRIBE: (&str, &str) = ("describe", "SELECT beehive_describe('x') <> ''");
const REPORT: (&str, &str) = ("report", "SELECT beehive_report() IS NOT NULL");
const HOLD: &str = "n > 1 OR beehive_try_acquire('x', 'holder', '1 day')";
const EXPIRED_SHARE: &str = "beehive_acquire('x', 'node-' || n, '1 us', shared => true) > 0";
const UNLOCK: (&str, &str) = ("release", "SELECT beehive_release('x', 'holder')");

const CROWDS: [Crowd; 6] = [
    Crowd {
        name: "live shared holds",
        setup: &["beehive_acquire('x', 'node-' || n, '1 day', shared => true) > 0"],
        repeated: &[
            REFUSED,
            WAIT,
            STATUS,
            DESCRIBE,
            (
                "take a permit and release",
                "SELECT beehive_acquire('x', permits => $rows + 1) > 0 AND beehive_release('x')",
            ),
        ],
        once: &[
            REPORT,
            ("force_unlock", "SELECT beehive_force_unlock('x') = $rows"),
        ],
    },
    Crowd {
        name: "expired shared holds",
        setup: &[EXPIRED_SHARE],
        repeated: &[STATUS, DESCRIBE],
        once: &[("takeover", "SELECT beehive_try_acquire('x')")],
    },
    Crowd {
        name: "live requests",
        setup: &[
            HOLD,
            "(SELECT true FROM beehive_request('x', 'node-' || n, '1 day'))",
        ],
        repeated: &[
            REFUSED,
            WAIT,
            DESCRIBE,
            (
                "beehive_requests",
                "SELECT count(*) = $rows FROM beehive_requests",
            ),
        ],
        once: &[
            UNLOCK,
            (
                "await",
                "SELECT beehive_await('x', 'node-1', wait => '0') > 0",
            ),
        ],
    },
    Crowd {
        name: "expired requests",
        setup: &[
            HOLD,
            "(SELECT true FROM beehive_request('x', 'node-' || n, '1 us'))",
        ],
        repeated: &[REFUSED, WAIT, DESCRIBE],
        once: &[UNLOCK, ("granted try", "SELECT beehive_try_acquire('x')")],
    },
    Crowd {
        name: "shared holds past their retention",
        setup: &[EXPIRED_SHARE],
        repeated: &[],
        once: &[(
            "cleanup",
            "SET beehive.retention = '1 ms'; SELECT beehive_cleanup() > $rows / 2",
        )],
    },
    Crowd {
        name: "losses of one node",
        setup: &["beehive_try_acquire('x-' || n, 'loser', '1 us')"],
        repeated: &[],
        once: &[
            (
                "the takeovers, in one statement",
                "SELECT bool_and(beehive_try_acquire('x-' || n)) FROM generate_series(1, $rows) n",
            ),
            (
                "heartbeat",
                "SELECT cardinality(beehive_heartbeat('loser')) = $rows",
            ),
            ("release_node", "SELECT beehive_release_node('loser') = 0"),
        ],
    },
];

/// The longest that each call took, in milliseconds.
#[derive(Default)]
struct Longest {
    call: f64,
    heartbeat: f64,
    renewal: f64,
}

fn note(longest_ms: &mut f64, call: impl FnOnce()) {
    *longest_ms = longest_ms.max(timed(call).as_secs_f64() * 1e3);
}

/// Repeats the statement for `length`, and at least once, while another node keeps its own lock.
fn beside(database: &Database, busy: &mut Conn, statement: &str, length: Duration) -> Longest {
    let (mut punctual, name) = (Beehive::connect(database), fresh("unrelated"));
    punctual.take(&name);
    punctual.heartbeat();
    punctual.renew(&name);
    let (mut longest, start) = (Longest::default(), Instant::now());
    thread::scope(|scope| {
        let calls = scope.spawn(|| {
            while longest.call == 0.0 || start.elapsed() < length {
                note(&mut longest.call, || {
                    assert!(busy.is(statement), "{statement}")
                });
            }
        });
        while longest.renewal == 0.0 || !calls.is_finished() {
            note(&mut longest.heartbeat, || punctual.heartbeat());
            note(&mut longest.renewal, || punctual.renew(&name));
            sleep(PAUSE);
        }
    });
    longest
}

pub fn run(options: &Options, report: &mut Report) {
    let ((server, _), rows) = (postgres(), options.crowd());
    let title = format!(
        "The longest call of a punctual node, beside {} rows of others",
        grouped(rows)
    );
    let columns = ["that call, ms", "heartbeat, ms", "renewal, ms"];
    let mut table = Table::new(&title, columns);
    for (index, crowd) in CROWDS.iter().enumerate() {
        eprintln!("  {}", crowd.name);
        let database = server.create_database(&format!("crowd_{index}"));
        let mut busy = database.node("busy");
        for condition in crowd.setup {
            for_each_number(&mut busy, rows, condition);
        }
        let repeated = crowd.repeated.iter().map(|call| (call, options.turn));
        let once = crowd.once.iter().map(|call| (call, Duration::ZERO));
        let mut worst: f64 = 0.0;
        for ((call, statement), length) in repeated.chain(once) {
            let statement = statement.replace("$rows", &rows.to_string());
            let longest = beside(&database, &mut busy, &statement, length);
            let figures = [longest.call, longest.heartbeat, longest.renewal];
            table.row(&format!("{}: {call}", crowd.name), figures.map(figure));
            worst = worst.max(longest.heartbeat).max(longest.renewal);
        }
        let what = format!(
            "longest heartbeat or renewal beside {} {}, ms",
            grouped(rows),
            crowd.name
        );
        report.target(&what, worst, Under(50.0));
    }
    report.table(table);
}
