//! The programs in docs/examples, run as their users run them.

use std::path::Path;
use std::process::Command;
use std::{env, thread};

use beehive_tests::{Conn, Database, Process, pg_bin};

use crate::link::Link;
use crate::path;

/// The examples keep a quarter of it in hand, which must cover the delays of a loaded machine.
const LEASE_SECONDS: &str = "12";
const ENDLESS: &str = "100000";
const STOPPED_EARLY: i32 = 75;

/// Work for with-lock.sh that behaves as the other examples do. It runs in a grandchild, which has
/// to be stopped too.
const SHELL_WORK: &str = r#"
    (for _ in $(seq "$STEPS"); do echo "working with token $BEEHIVE_TOKEN"; sleep 0.1; done) &
    wait"#;

type Example = &'static [&'static str];

const EXAMPLES: [Example; 4] = [
    &["./with-lock.sh", "leader", "sh", "-c", SHELL_WORK],
    &["python3", "leader.py"],
    &["node", "leader.mjs"],
    &["java", "Leader.java"],
];

fn command(database: &Database, example: Example, steps: &str) -> Command {
    // `make test` puts the Python driver there.
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../venv/bin");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let programs = [python, pg_bin()].into_iter();
    let programs = env::join_paths(programs.chain(env::split_paths(&inherited)));
    let jar = env::var_os("JDBC_JAR").unwrap_or("/usr/share/java/postgresql.jar".into());
    let url = format!(
        "jdbc:postgresql://127.0.0.1:{}/{}?user=postgres",
        database.port(),
        database.name()
    );

    let mut command = database.command("env");
    command
        .args(example)
        .current_dir(path("docs/examples"))
        .env("PATH", programs.expect("a PATH"))
        .env("CLASSPATH", jar)
        .env("JDBC_URL", url)
        .env("LEASE_SECONDS", LEASE_SECONDS)
        .env("STEPS", steps);
    command
}

/// Runs a test for all the examples at once, since each spends its time waiting for leases.
fn for_each_example(test: fn(&Database, Example)) {
    thread::scope(|scope| {
        for example in EXAMPLES {
            thread::Builder::new()
                .name(example[0].to_owned())
                .spawn_scoped(scope, move || test(&Database::new(), example))
                .expect("a thread");
        }
    });
}

/// Starts an example with endless work, and returns it with its token once it is working.
fn lead(database: &Database, admin: &mut Conn, example: Example) -> (Process, i64) {
    let mut leader = Process::start(command(database, example, ENDLESS));
    admin.wait_until("SELECT EXISTS (SELECT FROM beehive_held_locks)");
    let token = admin.int("SELECT token FROM beehive_held_locks WHERE name = 'leader'");
    leader.until(&format!("working with token {token}"));
    (leader, token)
}

#[test]
fn each_follows_until_the_lock_is_free_then_works_and_releases_it() {
    for_each_example(|database, example| {
        let mut rival = database.node("rival");
        let earlier = rival.int("SELECT beehive_acquire('leader')");
        let mut candidate = Process::start(command(database, example, "3"));
        let before = candidate.until("following");
        assert!(!before.concat().contains("working"), "{before:?}");

        rival.run("SELECT beehive_unlock('leader')");
        let tokens: Vec<i64> = (candidate.exits_with(0).iter())
            .filter_map(|line| line.strip_prefix("working with token ")?.parse().ok())
            .collect();
        assert_eq!(tokens.len(), 3);
        assert!(tokens.iter().all(|&token| token > earlier), "{tokens:?}");
        assert!(rival.is("SELECT beehive_try_acquire('leader')"));
    });
}

#[test]
fn each_renews_past_its_lease_and_stops_when_the_lock_is_forced_away() {
    for_each_example(|database, example| {
        let mut admin = database.connect();
        let (leader, token) = lead(database, &mut admin, example);
        admin.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type = 'client backend'
               AND pid <> pg_backend_pid()",
        );
        admin.wait_until(&format!(
            "SELECT renewed_at > acquired_at + lease FROM beehive_held_locks
             WHERE token = {token} AND lease = '{LEASE_SECONDS} s'"
        ));

        assert_eq!(admin.int("SELECT beehive_force_unlock('leader')"), 1);
        let said = leader.exits_with(STOPPED_EARLY);
        assert!(said.contains(&"stopped: lost the lock".into()), "{said:#?}");
    });
}

#[test]
fn each_stops_before_its_lease_ends_when_the_server_cannot_be_reached() {
    for_each_example(|database, example| {
        let (link, mut admin) = (Link::to(database), database.connect());
        let (leader, token) = lead(&link.database, &mut admin, example);
        admin.wait_until("SELECT renewed_at > acquired_at FROM beehive_held_locks");

        link.go_silent();
        let said = leader.exits_with(STOPPED_EARLY);
        let hold = admin.text("SELECT state, token FROM beehive_status('leader')");
        assert_eq!(hold, format!("held|{token}"), "it worked past its lease");
        assert!(
            said.contains(&"stopped: could not renew".into()),
            "{said:#?}"
        );
    });
}

#[test]
fn the_shell_wrapper_passes_on_input_and_exit_code_and_frees_the_lock_after_a_failure() {
    let database = Database::new();
    let example = &[
        "./with-lock.sh",
        "o'clock",
        "sh",
        "-c",
        "read -r code; exit $code",
    ];
    let mut wrapper = Process::start(command(&database, example, "0"));
    wrapper.send("7");
    wrapper.exits_with(7);
    let locks = "SELECT name, state FROM beehive_locks";
    assert_eq!(database.connect().text(locks), "o'clock|free");
}
