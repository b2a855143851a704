//! Dumps, restores and copies of a database.

use std::thread;

use beehive_tests::{
    APP, Conn, Database, HEARTBEAT, Inspect, POSTGRES, Server, TRY, UNLOCK, output_of, start,
};
use tempfile::NamedTempFile;

/// Gives the database a hold of another role, a request, a job record, an event and a grant.
fn populate(db: &Database, worker: &str) {
    let mut admin = db.node("a");
    admin.run(&format!(
        "SELECT beehive_grant('{worker}'), beehive_acquire('forced'),
                beehive_job_start('report', permanent => true)"
    ));
    admin.run(
        "SELECT beehive_job_finish('report'), beehive_force_unlock('forced', reason => 'why')",
    );
    db.connect_as(worker).run(
        "SELECT beehive_acquire('x', 'w', lease => '1 hour', description => 'why', metadata => '[1]'),
                beehive_heartbeat('w')",
    );
    admin.run("SELECT beehive_request('x', 'queued')");
}

fn contents(conn: &mut Conn) -> Vec<String> {
    [
        "SELECT name, node, token, lease, description, metadata, role FROM beehive_status('x')",
        "SELECT name, position, node FROM beehive_requests WHERE name = 'x'",
        "SELECT name, node, state, attempt FROM beehive_jobs",
        "SELECT * FROM beehive_events WHERE name = 'forced'",
    ]
    .map(|sql| conn.text(sql))
    .into()
}

/// Checks that a copy of a populated database works as the original did.
#[track_caller]
fn assert_carries_on(original: &Database, copy: &Database, worker: &str) {
    let mut rival = copy.node("rival");
    assert_eq!(contents(&mut rival), contents(&mut original.connect()));
    assert!(!rival.is(TRY));
    assert!(rival.is("SELECT beehive_job_start('report', permanent => true) IS NULL"));
    let token = rival.int("SELECT token FROM beehive_status('x')");
    copy.connect_as(worker).run(&format!(
        "SELECT beehive_unlock('x', 'w', token => {token})"
    ));
    assert!(rival.int("SELECT beehive_await('x', 'queued', wait => '0')") > token);
    assert_eq!(original.connect().holders("x"), "w");
}

fn dump(db: &Database, role: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    output_of(
        db.program("pg_dump")
            .args(["--format=custom", "--username", role, "--file"])
            .arg(file.path()),
    );
    file
}

/// Restores into a new database.
fn restore(server: &Server, dump: &NamedTempFile) -> Database {
    server.connect().run("CREATE DATABASE restored");
    output_of(
        server
            .program("pg_restore")
            .args(["--exit-on-error", "--dbname=restored"])
            .arg(dump.path()),
    );
    server.database("restored")
}

/// Runs `work` while a client takes, renews and frees locks, and another sits on an uncommitted one.
fn under_load<T: Send>(db: &Database, work: impl FnOnce() -> T + Send) -> T {
    let (mut busy, mut open) = (db.node("busy"), db.node("open"));
    open.run("BEGIN; SELECT beehive_acquire('uncommitted')");
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            assert!(
                busy.is("SET lock_timeout = '10 s'; SELECT beehive_acquire_all('{left,right}')")
            );
            busy.run(HEARTBEAT);
            busy.run("SELECT beehive_release_node()");
        }
        work.join().unwrap()
    })
}

#[test]
fn a_dump_under_load_restores_in_another_cluster_whose_roles_have_other_oids() {
    let (source, db) = start(Server::builder());
    source.connect().run(&format!(
        "CREATE ROLE worker LOGIN; CREATE ROLE owner LOGIN; ALTER DATABASE {APP} OWNER TO owner"
    ));
    populate(&db, "worker");
    for role in [POSTGRES, "owner"] {
        let dump = under_load(&db, || dump(&db, role));
        let target = Server::builder()
            .own_initdb(&[])
            .set("fsync", "off")
            .start();
        let oid = db.connect().int("SELECT 'worker'::regrole::oid");
        let mut admin = target.connect();
        while admin.int("SELECT max(oid) FROM pg_roles") < oid {
            let count = admin.int("SELECT count(*) FROM pg_roles");
            admin.run(&format!("CREATE ROLE stranger_{count} LOGIN"));
        }
        admin.run("CREATE ROLE worker LOGIN; CREATE ROLE owner LOGIN");
        let stranger = admin.text(&format!("SELECT {oid}::regrole"));

        let copy = restore(&target, &dump);
        assert_carries_on(&db, &copy, "worker");
        copy.connect_as(&stranger).fails(TRY, "42501");
        let mut conn = copy.connect();
        assert_eq!(conn.holders("left"), conn.holders("right"), "one snapshot");
        assert!(conn.is("SELECT beehive_try_acquire('uncommitted')"));
    }
}

#[test]
fn tokens_rise_over_the_restore_of_an_old_dump() {
    let (_source, db) = start(Server::builder());
    let mut a = db.node("a");
    a.run(&format!("{TRY}; {UNLOCK}"));
    let old = dump(&db, POSTGRES);
    let lost = a
        .int("SELECT max(beehive_acquire('x', if_held => 'replace')) FROM generate_series(1, 200)");
    let target = Server::new();
    assert!(
        restore(&target, &old)
            .node("b")
            .int("SELECT beehive_acquire('x', wait => '0')")
            > lost
    );
}

#[test]
fn a_kept_hold_in_a_dump_runs_out_in_another_cluster() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('x', lease => '1 s', keep_alive => true)");
    let target = Server::new();
    let copy = restore(&target, &dump(&db, POSTGRES));
    assert!(
        copy.node("b")
            .is("SELECT beehive_acquire('x', wait => '1 min') IS NOT NULL")
    );
    assert_eq!(a.holders("x"), "a");
}

#[test]
fn a_database_copied_as_a_template_has_locks_of_its_own() {
    let original = Database::new();
    let worker = original.create_role("worker");
    populate(&original, &worker);
    let copy = Database::without_extension(&format!("TEMPLATE {}", original.name()));
    assert_carries_on(&original, &copy, &worker);
}
