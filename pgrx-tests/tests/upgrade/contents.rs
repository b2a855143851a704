//! Something of every kind that a release stores, and the check that it has arrived whole.

use beehive_tests::{Build, Conn, Database, Locks, output_of};

use crate::{Site, UPDATE, for_each_release, version};

pub const ROLES: &str = "CREATE ROLE worker LOGIN; CREATE ROLE exporter LOGIN";

/// The user's own objects on top of beehive's. They keep the columns that the release gave them.
const VIEWS: &str = "
    CREATE VIEW our_locks AS SELECT * FROM beehive_locks;
    CREATE VIEW our_held_locks AS SELECT * FROM beehive_held_locks;
    CREATE VIEW our_requests AS SELECT * FROM beehive_requests;
    CREATE VIEW our_jobs AS SELECT * FROM beehive_jobs;
    CREATE VIEW our_nodes AS SELECT * FROM beehive_nodes;
    CREATE VIEW our_events AS SELECT * FROM beehive_events;
    CREATE VIEW our_stats AS SELECT * FROM beehive_stats;
    CREATE VIEW our_grants AS SELECT * FROM beehive_grants;
    CREATE VIEW our_leader AS
        SELECT node, beehive_is_held(name, node), beehive_token(name, node) FROM beehive_status('leader')";

const LOCKS: &str = r#"
    SELECT beehive_acquire('leader', 'a', description => 'leads', metadata => '{"port": 80}');
    SELECT beehive_request('leader', 'b');
    SELECT beehive_request('leader', 'c', shared => true);
    SELECT beehive_request('leader', 'd', permits => 3);
    SELECT beehive_acquire('файл', node, shared => true) FROM unnest('{a,b}'::text[]) node;
    SELECT beehive_acquire('pool', node, permits => 2) FROM unnest('{a,b}'::text[]) node;
    SELECT beehive_acquire('nested', 'a', thread => 't', if_held => 'reenter') FROM generate_series(1, 2);
    SELECT beehive_acquire('large', 'b', metadata => jsonb_agg(md5(n::text))) FROM generate_series(1, 1000) n;
    SELECT beehive_create('never used');
    SELECT beehive_acquire('given up', 'b');
    SELECT beehive_unlock('given up', 'b');
    SELECT beehive_job_finish(beehive_job_start('report', 'a', permanent => true), 'a');
    SELECT beehive_job_start('export', 'b', lease => '1 h');
    SELECT beehive_acquire('forced', 'a');
    SELECT beehive_acquire('taken over', 'a', lease => '1 ms');
    SELECT pg_sleep(0.01);
    SELECT beehive_acquire('taken over', 'b');
    SELECT beehive_heartbeat('a');
    SELECT beehive_heartbeat('idle')"#;

/// What 0.1.0 could not store.
const SINCE_0_2: &str = "
    SELECT beehive_acquire_path('tenant/1', 'c');
    SELECT beehive_acquire('pool of 3', 'c', shared => true, weight => 2);
    SELECT beehive_job_fail(name, 'c', error => 'no disk')
    FROM beehive_job_claim('nightly', '0 0 * * *', 'c', catch_up => '1 day', backoff => '1 h')";

/// Queries, and how many rows each must have. They leave out expiries, which a grace may put off.
const RECORDS: [(&str, usize); 9] = [
    (
        "SELECT name, state, node, thread, mode, token, hold_count, acquired_at, lease, description,
                metadata, role, client_addr, application_name, pid, permits
         FROM our_locks ORDER BY name, node",
        13,
    ),
    ("SELECT name, node FROM our_held_locks ORDER BY 1, 2", 10),
    ("SELECT * FROM our_requests ORDER BY name, position", 3),
    (
        "SELECT name, job, node, state, attempt, started_at, finished_at FROM our_jobs ORDER BY 1",
        2,
    ),
    ("SELECT node, holds FROM our_nodes ORDER BY 1", 3),
    ("SELECT * FROM our_events ORDER BY at", 2),
    ("SELECT waiting FROM our_stats", 1),
    ("SELECT * FROM our_grants ORDER BY 1", 2),
    ("SELECT * FROM our_leader", 1),
];

/// What a database had when it was filled.
pub struct Contents {
    records: [Vec<String>; RECORDS.len()],
    highest_token: i64,
    is_since_0_2: bool,
}

impl Contents {
    /// Fills a database, on a server that has [`ROLES`].
    pub fn store(db: &Database) -> Self {
        let mut admin = db.connect();
        admin.run(VIEWS);
        admin.run("SELECT beehive_grant('worker'), beehive_grant('exporter', 'monitor')");
        let mut worker = db.connect_as("worker");
        worker.run("SET application_name = biller; SET beehive.default_lease = '1 h'");
        for statement in LOCKS.split(';') {
            worker.run(statement);
        }
        admin.run("SELECT beehive_force_unlock('forced', reason => 'stuck')");
        admin.run(
            "CREATE TABLE our_times AS SELECT name, node, renewed_at, expires_at FROM our_held_locks",
        );
        for (sql, count) in RECORDS {
            let rows = admin.rows(sql);
            assert_eq!(rows.len(), count, "{sql}\ngave {rows:#?}");
        }
        let is_since_0_2 = version(&mut admin) != "0.1.0";
        if is_since_0_2 {
            admin.run("SELECT beehive_set_permits('pool of 3', 3)");
            worker.run(SINCE_0_2);
        }
        let records = RECORDS.map(|(sql, _)| admin.rows(sql));
        let highest_token = admin.int("SELECT max(token) FROM our_locks");
        Self {
            records,
            highest_token,
            is_since_0_2,
        }
    }

    /// Reads only, so a standby will do.
    pub fn assert_shown_in(&self, db: &Database) {
        let mut admin = db.connect();
        for ((sql, _), expected) in RECORDS.iter().zip(&self.records) {
            assert_eq!(&admin.rows(sql), expected, "{sql}");
        }
        // Each run of the server converts these to the wall clock with its own small error.
        admin.gives(
            "SELECT name, node FROM our_times old JOIN our_locks new USING (name, node)
             WHERE new.expires_at < old.expires_at - interval '1 s'
                OR abs(extract(epoch FROM new.renewed_at - old.renewed_at)) > 1",
            "",
        );
    }

    /// Checks that each record is shown, and then that it still has its effect.
    pub fn assert_whole_in(&self, db: &Database) {
        self.assert_shown_in(db);
        assert_every_row_is_indexed(db);
        let mut exporter = db.connect_as("exporter");
        exporter.gives("SELECT node FROM beehive_status('leader')", "a");
        exporter.fails("SELECT beehive_try_acquire('other')", "42501");
        db.connect()
            .fails("SELECT beehive_renew('leader', 'a')", "42501");

        let mut worker = db.connect_as("worker");
        let mut expect = |call: &str, result: &str| worker.gives(&format!("SELECT {call}"), result);
        let is_new_token = format!("> {}", self.highest_token);

        expect("beehive_try_acquire('leader', 'rival')", "f");
        expect("beehive_renew('leader', 'a') > now() + '59 min'", "t");
        expect("beehive_guard('leader', 'a')", "");
        let lost = "unnest(beehive_heartbeat('a')) ORDER BY 1";
        expect(lost, "forced\ntaken over");
        expect("beehive_unlock('leader', 'a')", "");
        expect("beehive_await('leader', 'c', wait => '0')", "NULL");
        let next = format!("beehive_await('leader', 'b', wait => '0') {is_new_token}");
        expect(&next, "t");
        let regrant = format!("beehive_acquire('forced', 'b') {is_new_token}");
        expect(&regrant, "t");
        expect("beehive_try_acquire('never used', 'b')", "t");

        expect("beehive_try_acquire('файл', 'rival')", "f");
        let permit = "beehive_acquire('pool', 'c', permits => 2, wait => '0') IS NOT NULL";
        expect(permit, "f");
        expect("beehive_release('pool', 'a')", "t");
        expect(permit, "t");
        for is_still_held in ["t", "f"] {
            expect("beehive_unlock('nested', 'a', 't')", "");
            expect("beehive_is_held('nested', 'a', 't')", is_still_held);
        }

        let rerun = "beehive_job_start('report', 'b', permanent => true)";
        expect(rerun, "NULL");
        expect("beehive_job_finish('export', 'b')", "t");
        // 'large', 'taken over' and its shares of two locks, besides the three just taken.
        expect("beehive_release_node('b')", "7");

        if self.is_since_0_2 {
            expect("beehive_try_acquire('tenant', 'rival')", "f");
            expect("permits, used FROM beehive_limits", "3|2");
            let failure = "attempt, state, error FROM beehive_job_runs WHERE job = 'nightly'";
            expect(failure, "1|failed|no disk");
        }
    }
}

/// The library finds rows only through two partial indexes, whose condition the releases lacked.
fn assert_every_row_is_indexed(db: &Database) {
    let mut admin = db.connect();
    let conditions = admin.rows(
        "SELECT pg_get_expr(indpred, indrelid) FROM pg_index
         WHERE indrelid = 'beehive_private.entries'::regclass AND indpred IS NOT NULL",
    );
    assert_eq!(conditions.len(), 2);
    for condition in conditions {
        let left_out = format!("{condition} IS NOT TRUE");
        let left_out = format!("SELECT name, lane FROM beehive_private.entries WHERE {left_out}");
        admin.gives(&left_out, "");
    }
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_keeps_everything() {
    for_each_release(|release| {
        let mut site = Site::start(release);
        site.server.connect().run(ROLES);
        let contents = Contents::store(&site.db);
        site.update();
        contents.assert_whole_in(&site.db);
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_keeps_everything_on_a_server_that_has_only_the_new_files() {
    for_each_release(|release| {
        let mut site = Site::start(release);
        site.server.connect().run(ROLES);
        let contents = Contents::store(&site.db);
        site.files.install_alone(Build::Current);
        site.server.restart();
        site.db.connect().run(UPDATE);
        site.server.stop_immediately();
        site.server.start();
        contents.assert_whole_in(&site.db);
    });
}

/// 0.2.0 has taken rows that the snapshot can see out of its indexes, and the update builds those again.
#[test]
#[ignore = "make test-upgrade"]
fn the_update_keeps_everything_under_an_old_snapshot_and_amcheck_finds_nothing() {
    fn churn(conn: &mut Conn) {
        for _ in 0..300 {
            conn.takes("given up");
            conn.run("SELECT beehive_unlock('given up')");
        }
    }
    let mut site = Site::start(Build::V0_2);
    site.server.connect().run(ROLES);
    let (mut reader, mut busy) = (site.db.connect(), site.db.node("a"));
    busy.run("CREATE EXTENSION amcheck");
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    churn(&mut busy);
    let contents = Contents::store(&site.db);
    site.update();

    assert!(!reader.tries("leader"));
    contents.assert_whole_in(&site.db);
    churn(&mut busy);
    let options = ["--heapallindexed", "--rootdescend", "-s", "beehive_private"];
    assert_eq!(output_of(site.db.program("pg_amcheck").args(options)), "");
}

#[test]
#[ignore = "make test-upgrade"]
fn the_update_keeps_the_privileges_that_an_administrator_gave_or_took() {
    for_each_release(|release| {
        let mut site = Site::start(release);
        let mut admin = site.db.connect();
        admin.run(
            "CREATE ROLE backup;
         GRANT USAGE ON SCHEMA beehive_private TO backup;
         GRANT SELECT ON ALL TABLES IN SCHEMA beehive_private TO backup;
         REVOKE SELECT ON beehive_events FROM PUBLIC;
         REVOKE EXECUTE ON FUNCTION beehive_force_unlock, beehive_acquire FROM PUBLIC",
        );
        site.update();
        site.db.connect().gives(
            "SELECT has_schema_privilege('backup', 'beehive_private', 'USAGE'),
                has_table_privilege('backup', 'beehive_private.entries', 'SELECT'),
                has_table_privilege('backup', 'beehive_events', 'SELECT'),
                has_function_privilege('backup', 'beehive_force_unlock'::regproc, 'EXECUTE'),
                has_function_privilege('backup', 'beehive_acquire'::regproc, 'EXECUTE')",
            "t|t|f|f|f",
        );
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn what_0_1_stored_takes_part_in_what_came_later() {
    let mut site = Site::start(Build::V0_1);
    site.db.node("old").run(
        "SELECT beehive_acquire('pool', permits => 3), beehive_acquire('t');
         SELECT beehive_job_start('report', permanent => true)",
    );
    site.update();

    let mut new = site.db.node("new");
    let heavy = |weight| {
        format!("SELECT beehive_acquire('pool', permits => 3, weight => {weight}, wait => '0') > 0")
    };
    new.gives(&heavy(3), "NULL");
    new.gives(&heavy(2), "t");
    new.gives("SELECT beehive_acquire_path('t/1', wait => '0')", "NULL");
    assert!(new.is("SELECT beehive_job_finish('report', 'old')"));
    new.gives(
        "SELECT job, state FROM beehive_job_runs",
        "report|succeeded",
    );
}
