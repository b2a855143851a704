//! The clients in a crowd, each doing 1 ms of work under its lock.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use beehive_tests::{
    ClientKind, Conn, Database, PgBouncer, Process, Server, beehive_program, output_of,
};

use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost, Under};
use crate::report::{Report, Table};
use crate::series::{Series, figure};
use crate::turn::timed;

const WORK: Duration = Duration::from_millis(1);
/// Turns in which a new process connects, and loads and compiles its code.
const WARM_TURNS: usize = 15;
const COMMANDS: usize = 200;
const THREADS: [usize; 2] = [5, 500];

pub fn run(options: &Options, report: &mut Report) {
    let server = Server::builder().set("max_connections", "500").start();
    let database = server.create_database("bench");
    processes(options, report, &database);
    threads(options, report, &database);
    commands(report, &database);
}

fn grants(admin: &mut Conn) -> i64 {
    admin.int("SELECT grants FROM beehive_stats")
}

fn await_grants(admin: &mut Conn, count: usize) {
    let total = grants(admin) + count as i64;
    admin.wait_until(&format!("SELECT grants > {total} FROM beehive_stats"));
}

/// Grants a second in the whole server, once `contenders` have queued.
fn rate(options: &Options, admin: &mut Conn, contenders: usize) -> f64 {
    // Two turns each, so that all have connected and queued.
    await_grants(admin, 2 * contenders + 100);
    let (before, began) = (grants(admin), Instant::now());
    sleep(options.turn * 2);
    (grants(admin) - before) as f64 / began.elapsed().as_secs_f64()
}

fn rate_of_sql(options: &Options, database: &Database, count: usize) -> f64 {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for mut conn in database.nodes(count) {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    conn.run("SELECT beehive_acquire('contended', lease => '30 s')");
                    sleep(WORK);
                    conn.run("SELECT beehive_unlock('contended')");
                }
            });
        }
        let rate = rate(options, &mut database.connect(), count);
        is_over.store(true, Relaxed);
        rate
    })
}

/// Has each driver's `threads` take turns at `locks` locks while `measure` runs.
fn while_taking_turns<T>(
    drivers: &mut [Process],
    (threads, locks): (usize, usize),
    measure: impl FnOnce(&mut [Process]) -> T,
) -> T {
    (drivers.iter_mut()).for_each(|it| it.send(&format!("turns 1 contended {threads} {locks}")));
    let measured = measure(drivers);
    drivers.iter_mut().for_each(|it| it.send("leave 1"));
    drivers
        .iter_mut()
        .for_each(|it| drop(it.expect("left 1 ok")));
    measured
}

fn processes(options: &Options, report: &mut Report, database: &Database) {
    let columns = ["grants a second", "blocking beehive_acquire"];
    let mut table = Table::new("Processes that take turns at one lock", columns);
    let mut admin = database.connect();
    // Candidates for another lock must not matter.
    admin.run("SELECT beehive_acquire('leader', lease => '1 day')");
    let _idle = [(); 2].map(|()| {
        let mut candidate = ClientKind::Python.driver(database);
        candidate.send("lock 1 leader exclusive 30000 forever");
        candidate
    });
    let pooler = PgBouncer::start(database, 5);
    for kind in [
        ClientKind::Python,
        ClientKind::Node,
        ClientKind::Java,
        ClientKind::Go,
    ] {
        // So many of the other runtimes do not fit a small machine.
        let is_light = matches!(kind, ClientKind::Python | ClientKind::Go);
        let most = if is_light { 200 } else { 50 };
        for (route, place, counts, least) in [
            ("", database, &[3, 50, 200][..], 0.7),
            (", pooled", pooler.database(), &[50], 0.3),
        ] {
            let mut drivers = Vec::new();
            for &count in counts.iter().filter(|count| **count <= most) {
                eprintln!("  {count} processes of {kind:?}{route}");
                drivers.resize_with(count, || kind.driver(place));
                while_taking_turns(&mut drivers, (1, 1), |_| {
                    await_grants(&mut admin, WARM_TURNS * count)
                });
                let [own, sql] = Series::of_rounds(options.rounds, || {
                    let own = while_taking_turns(&mut drivers, (1, 1), |_| {
                        rate(options, &mut admin, count)
                    });
                    [own, rate_of_sql(options, database, count)]
                });
                let label = format!("{}: {count} processes{route}", kind.name());
                table.row(&label, [&own, &sql]);
                report.target(&format!("{label} ÷ SQL"), own.over(&sql), AtLeast(least));
            }
        }
    }
    assert_eq!(
        admin.int("SELECT count(*) FROM beehive_events"),
        0,
        "a lock was lost"
    );
    report.table(table);
}

/// The median time in ms from asking for a free lock to having it.
fn free_lock_ms(driver: &mut Process) -> f64 {
    let times = (0..11).map(|_| {
        let took = timed(|| {
            driver.send("lock 2 free exclusive 30000 forever");
            driver.expect("held 2");
        });
        driver.send("leave 2");
        driver.expect("left 2 ok");
        took.as_secs_f64() * 1000.0
    });
    Series::from_iter(times).median()
}

fn threads(options: &Options, report: &mut Report, database: &Database) {
    let columns = ["5", "500", "a free lock beside 500, ms", "idle, ms"];
    let mut table = Table::new(
        "Grants a second to the threads or tasks of one client",
        columns,
    );
    let mut admin = database.connect();
    for kind in ClientKind::LIBRARIES {
        let drivers = &mut [kind.driver(database)];
        for (what, is_spread) in [("one lock", false), ("a lock each", true)] {
            let [few, many, busy, idle] = Series::of_rounds(options.rounds, || {
                let [few, many] = THREADS.map(|threads| {
                    let locks = if is_spread { threads } else { 1 };
                    while_taking_turns(drivers, (threads, locks), |drivers| {
                        (
                            rate(options, &mut admin, threads),
                            free_lock_ms(&mut drivers[0]),
                        )
                    })
                });
                [few.0, many.0, many.1, free_lock_ms(&mut drivers[0])]
            });
            let label = format!("{}: {what}", kind.name());
            table.row(&label, [&few, &many, &busy, &idle]);
            report.target(
                &format!("{label}, 500 threads ÷ 5"),
                many.over(&few),
                AtLeast(0.5),
            );
            report.target(
                &format!("{label}, a free lock ÷ idle"),
                busy.over(&idle),
                AtMost(3.0),
            );
        }
    }
    report.table(table);
}

/// Queues programs behind a hold. Answers with each one's calls a second, and the time to drain.
fn drain(database: &Database, program: impl Fn() -> Command) -> (f64, f64) {
    let mut admin = database.connect();
    admin.run("SELECT beehive_acquire('drained')");
    let programs = Vec::from_iter((0..COMMANDS).map(|_| Process::start(program())));
    admin.wait_until(&format!(
        "SELECT count(*) = {COMMANDS} FROM beehive_requests WHERE name = 'drained'"
    ));
    let calls = "SELECT heartbeats + refusals + timeouts FROM beehive_stats";
    let before = admin.int(calls);
    let waited = timed(|| sleep(Duration::from_secs(10)));
    let each = (admin.int(calls) - before) as f64 / waited.as_secs_f64() / COMMANDS as f64;
    let drained = timed(|| {
        admin.run("SELECT beehive_unlock('drained')");
        programs.into_iter().for_each(|it| drop(it.exits_with(0)));
    });
    (each, drained.as_secs_f64())
}

/// The time that one process for each command takes to start and end.
fn starts(mut program: Command) -> f64 {
    timed(|| (0..COMMANDS).for_each(|_| drop(output_of(&mut program)))).as_secs_f64()
}

fn commands(report: &mut Report, database: &Database) {
    let (calls, own) = drain(database, || {
        let mut command = database.command(beehive_program());
        command.args(["run", "drained", "--", "true"]);
        command
    });
    // psql too starts a program under the lock.
    let (psql_calls, psql) = drain(database, || {
        let mut command = database.program("psql");
        command.args(["-c", "SELECT beehive_acquire('drained')", "-c", "\\! true"]);
        command.args(["-c", "SELECT beehive_unlock('drained')"]);
        command
    });
    // Under the lock, the command starts itself again as the warden, and psql starts a shell.
    let mut warden = Command::new(beehive_program());
    warden.arg("--version");
    let mut shell = Command::new("sh");
    shell.args(["-c", "true"]);
    let [own_starts, psql_starts] = [warden, shell].map(starts);
    let mut table = Table::new("200 commands that wait for one lock", ["beehive", "psql"]);
    table.row("calls a second by each", [calls, psql_calls].map(figure));
    table.row("time to drain, s", [own, psql].map(figure));
    table.row(
        "of which starting processes, s",
        [own_starts, psql_starts].map(figure),
    );
    report.table(table);
    report.target("a waiting command's calls a second", calls, Under(1.0));
    report.target(
        "200 commands' time to drain ÷ psql's, process start aside",
        (own - own_starts) / (psql - psql_starts),
        AtMost(3.0),
    );
}
