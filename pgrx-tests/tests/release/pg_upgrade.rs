//! `pg_upgrade` to a later PostgreSQL, with locks in use.

use std::env;

use beehive_tests::{Conn, Server, output_of};

use crate::surface;

const RECORDS: [&str; 4] = [
    "SELECT name, state, node, thread, mode, token, hold_count, acquired_at, lease, description,
            metadata, role FROM beehive_locks ORDER BY name, node",
    "SELECT name, position, node, mode FROM beehive_requests ORDER BY name, position",
    "SELECT name, job, node, state, attempt, started_at, finished_at FROM beehive_jobs",
    "SELECT * FROM beehive_events",
];

fn upgrade(mut old: Server) -> Server {
    let bin = env::var_os("BEEHIVE_NEW_PG_BIN").expect("use `make test-upgrade`");
    // Both must agree on checksums, which PostgreSQL 18 turned on by default.
    let builder = Server::builder_for(bin).own_initdb(&["--data-checksums"]);
    let mut new = builder.create();
    old.stop();
    output_of(
        new.sandbox()
            .command(new.bin().join("pg_upgrade"))
            .args(["--username=postgres", "--no-sync", "--old-bindir"])
            .arg(old.bin())
            .arg("--old-datadir")
            .arg(old.data_dir())
            .arg("--new-datadir")
            .arg(new.data_dir()),
    );
    new.start();
    new
}

fn major(conn: &mut Conn) -> i64 {
    conn.int("SELECT current_setting('server_version_num')::int / 10000")
}

#[test]
#[ignore = "needs two versions of PostgreSQL: make test-upgrade"]
fn holds_queues_jobs_events_and_grants_survive() {
    let old = Server::builder().own_initdb(&["--data-checksums"]).start();
    let database = old.create_database("app");
    let mut admin = database.connect();
    admin.run("CREATE ROLE worker LOGIN; SELECT beehive_grant('worker')");
    let mut worker = database.connect_as("worker");
    let token = worker.int(
        r#"SELECT beehive_acquire('leader', 'a', lease => '1 h', description => 'leads',
                                  metadata => '{"port": 80}')"#,
    );
    worker.run(
        "SELECT beehive_request('leader', 'b', lease => '1 h');
         SELECT beehive_acquire('файл', node, shared => true) FROM unnest('{a,b}'::text[]) node;
         SELECT beehive_job_finish(beehive_job_start('report', 'a', permanent => true), 'a');
         SELECT beehive_heartbeat('a')",
    );
    let forced = worker.int("SELECT beehive_acquire('forced', 'a')");
    admin.run("SELECT beehive_force_unlock('forced', reason => 'stuck')");
    let records = RECORDS.map(|sql| admin.rows(sql));
    assert_eq!(records.each_ref().map(Vec::len), [5, 1, 1, 1]);
    let (old_major, old_surface) = (major(&mut admin), surface::describe(&mut admin));

    let new = upgrade(old);
    let database = new.database("app");
    let (mut admin, mut worker) = (database.connect(), database.connect_as("worker"));
    assert!(major(&mut admin) > old_major);
    assert_eq!(surface::describe(&mut admin), old_surface);
    assert_eq!(RECORDS.map(|sql| admin.rows(sql)), records);

    assert!(!worker.is("SELECT beehive_try_acquire('leader', 'c')"));
    worker.run(&format!(
        "SELECT beehive_renew('leader', 'a', token => {token})"
    ));
    assert_eq!(worker.text("SELECT beehive_heartbeat('a')"), "{forced}");
    assert!(worker.is("SELECT beehive_job_start('report', 'b', permanent => true) IS NULL"));
    worker.run("SELECT beehive_unlock('leader', 'a')");
    assert!(worker.int("SELECT beehive_await('leader', 'b', wait => '0')") > token);
    assert!(worker.int("SELECT beehive_acquire('forced', 'b')") > forced);
}
