//! `beehive_history`.

use beehive_tests::{
    Conn, Database, Inspect, Locks, Server, assert_mentions, enqueue, output_of, race,
};

const ENDS: &str = "SELECT name, node, outcome FROM beehive_history ORDER BY name, token";
const COUNT: &str = "SELECT count(*) FROM beehive_history";

fn set(db: &Database, setting: &str) {
    (db.connect()).run(&format!(
        "ALTER DATABASE {} SET beehive.{setting}",
        db.name()
    ));
}

/// A database that records every hold.
fn recording() -> Database {
    let db = Database::new();
    set(&db, "history_min_duration = 0");
    db
}

/// Takes and unlocks each of the locks `1` to `count`, in a transaction of its own.
fn cycle(conn: &mut Conn, count: u32) {
    conn.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{count} LOOP
             PERFORM beehive_acquire(n::text), beehive_unlock(n::text); COMMIT;
         END LOOP; END $$"
    ));
}

fn holder_at(conn: &mut Conn, moment: &str) -> String {
    let sql = format!(
        "SELECT node FROM beehive_history WHERE name = 'x' AND '{moment}' BETWEEN acquired_at AND ended_at"
    );
    conn.rows(&sql).join(" ")
}

#[test]
fn a_row_describes_the_hold_once_its_last_entry_is_undone() {
    let mut a = recording().node("a");
    let description = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 128) n)";
    let token = a.int(&format!(
        "SELECT beehive_acquire('x', thread => 't', shared => true, description => {description})"
    ));
    let acquired_at = a.status("x", "acquired_at");
    a.run(
        "SELECT beehive_acquire('x', thread => 't', shared => true, if_held => 'reenter'),
                beehive_unlock('x', thread => 't'), beehive_renew('x', thread => 't', lease => '1 h')",
    );
    a.gives(COUNT, "0");
    let before = a.now();
    a.run("SELECT beehive_unlock('x', thread => 't')");
    a.gives(
        &format!(
            "SELECT name, node, thread, mode, token, description = {description}, waited, acquired_at,
                    ended_at BETWEEN '{before}' AND now(), outcome FROM beehive_history"
        ),
        &format!("x|a|t|shared|{token}|t|00:00:00|{acquired_at}|t|released"),
    );
}

#[test]
fn it_says_who_held_a_lock_at_a_moment_and_nobody_once_a_lease_had_run_out() {
    let db = recording();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire('x', lease => '50 ms')");
    a.wait_for_expiry("x");
    a.run("SELECT beehive_heartbeat()");
    let by_heartbeat = a.status("x", "renewed_at");
    a.wait_for_expiry("x");
    let (expiry, expired) = (a.status("x", "expires_at"), a.now());
    b.takes("x");
    let taken = b.now();
    b.run("SELECT beehive_force_unlock('x')");
    let free = b.now();
    let holders = [by_heartbeat, expired, taken, free].map(|at| holder_at(&mut a, &at));
    assert_eq!(holders, ["a", "", "b", ""]);
    a.gives(ENDS, "x|a|takeover\nx|b|forced");
    a.gives(
        &format!(
            "SELECT min(ended_at) - '{expiry}' BETWEEN '-1 ms' AND '1 ms' FROM beehive_history"
        ),
        "t",
    );
}

#[test]
fn each_way_to_end_a_hold_leaves_one_row() {
    for (calls, rows) in [
        (
            "beehive_acquire('x'); beehive_acquire('x', if_held => 'replace')",
            "x|a|released",
        ),
        (
            "beehive_acquire('x', shared => true); beehive_convert('x', shared => false)",
            "x|a|released",
        ),
        (
            "beehive_acquire('x'); beehive_convert('x', shared => true); beehive_release('x')",
            "x|a|released",
        ),
        (
            "beehive_acquire_path('p/q'); beehive_request('y'); beehive_release_node()",
            "p/q|a|released",
        ),
        (
            "beehive_acquire_path('p/q', lease => '1 ms'); pg_sleep(0.01); beehive_acquire('p', 'b')",
            "p/q|a|takeover",
        ),
        (
            "beehive_acquire('x', lease => '1 ms'); pg_sleep(0.01); beehive_unlock('x')",
            "x|a|released",
        ),
        (
            "beehive_acquire('x', shared => true), beehive_acquire('x', 'b', shared => true); \
             beehive_force_unlock('x')",
            "x|a|forced\nx|b|forced",
        ),
        (
            "beehive_acquire('x'); beehive_recall('x'); beehive_release('x')",
            "x|a|recalled",
        ),
        (
            "beehive_acquire('x', lease => '500 ms'), beehive_recall('x'); beehive_acquire('x', 'b')",
            "x|a|recalled",
        ),
        (
            "beehive_acquire('x'); beehive_recall('x'); beehive_force_unlock('x')",
            "x|a|forced",
        ),
        (
            "beehive_job_fail(name) FROM beehive_job_claim('j', NULL, at => '2030-01-01 0:00Z', \
             timeout => '1 ms'), pg_sleep(0.01 * attempt)",
            "j@2030-01-01T00:00:00Z|a|recalled",
        ),
        (
            "beehive_job_start('j', permanent => true); beehive_job_finish('j'); \
             beehive_job_finish('j'); beehive_force_unlock('j')",
            "j|a|released",
        ),
        (
            "beehive_job_start('j', permanent => true); beehive_job_fail('j'); \
             beehive_job_start('j', 'b', permanent => true)",
            "j|a|released",
        ),
        (
            "beehive_job_start('j', retention => '1 ms'); pg_sleep(0.01); beehive_cleanup()",
            "j|a|takeover",
        ),
        (
            "beehive_acquire('x'), beehive_acquire('y'), beehive_unlock('y'); \
             beehive_reset(current_database())",
            "",
        ),
    ] {
        let mut a = recording().node("a");
        (calls.split("; ")).for_each(|call| a.run(&format!("SELECT {call}")));
        assert_eq!(a.rows(ENDS).join("\n"), rows, "{calls}");
    }
}

#[test]
fn a_keeper_that_disconnects_records_its_holds() {
    let db = recording();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire('x', keep_alive => true, lease => '1 ms', description => 'd')");
    a.outlast("10 ms");
    let (pid, kept) = (a.pid(), a.now());
    drop(a);
    b.wait_for_exit(pid);
    b.gives(ENDS, "x|a|released");
    assert_eq!(holder_at(&mut b, &kept), "a");
}

#[test]
fn a_hold_that_its_keeper_could_not_free_ends_when_it_is_found() {
    let db = recording();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("SELECT beehive_acquire('x', keep_alive => true, lease => '1 ms')");
    a.outlast("10 ms");
    let kept = a.now();
    a.run("SET default_transaction_read_only = on");
    a.run("DISCARD ALL");
    b.gives(COUNT, "0");
    b.takes("x");
    b.gives(ENDS, "x|a|released");
    assert_eq!(holder_at(&mut b, &kept), "a");
}

#[test]
fn an_expired_request_waits_only_while_a_call_waits_for_it() {
    let db = recording();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for name in ["awaited", "renewed", "taken"] {
        a.takes(name);
        b.run(&format!(
            "SELECT beehive_request('{name}', lease => '1 ms')"
        ));
    }
    let blocked = enqueue(&db, "b", "SELECT beehive_acquire('awaited')");
    a.outlast("1 s");
    b.run("SELECT beehive_request('renewed', lease => '1 h')");
    a.run("SELECT beehive_release_node()");
    blocked.finish();
    b.run("SELECT beehive_acquire('renewed'), beehive_acquire('taken'), beehive_release_node()");
    b.gives(
        "SELECT name, acquired_at - waited < (SELECT min(ended_at) FROM beehive_history) - interval '900 ms'
         FROM beehive_history WHERE node = 'b' ORDER BY name",
        "awaited|t\nrenewed|f\ntaken|f",
    );
}

#[test]
fn a_rollback_leaves_no_row_and_the_hold_is_recorded_when_it_does_end() {
    let mut a = recording().node("a");
    a.takes("x");
    a.run("SELECT beehive_job_start('j', retention => '1 ms'), pg_sleep(0.01)");
    a.run("BEGIN; SELECT beehive_unlock('x'), beehive_cleanup()");
    a.gives(COUNT, "2");
    a.run("ROLLBACK");
    a.gives(COUNT, "0");
    for _ in 0..2 {
        a.run("SELECT beehive_release('x'), beehive_job_start('j', 'b')");
        a.gives(ENDS, "j|a|takeover\nx|a|released");
    }
}

#[test]
fn the_wait_counts_towards_the_threshold_however_the_client_waits() {
    let db = recording();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('blocked'), beehive_acquire('asked'), beehive_acquire('p')");
    let blocked = enqueue(&db, "b", "SELECT beehive_acquire('blocked')");
    a.run("SELECT beehive_request('asked', 'b'), beehive_request_path('p/q', 'b')");
    a.outlast("200 ms");
    a.run("SELECT beehive_request('asked', 'b'), beehive_release_node()");
    let (mut b, _) = blocked.finish();
    b.run("CALL beehive_attend()");
    b.run("SET beehive.history_min_duration = '200 ms'; SELECT beehive_release_node()");
    b.gives(
        "SELECT name, waited >= '200 ms' FROM beehive_history WHERE node = 'b' ORDER BY name",
        "asked|t\nblocked|t\np/q|t",
    );
}

#[test]
fn a_brief_hold_leaves_no_row_and_touches_no_more_pages_than_with_the_history_off() {
    let mut a = Database::new().node("a");
    let mut pages = |setting: &str| {
        a.run(&format!("SET beehive.{setting}"));
        let round = "SELECT beehive_acquire('x'), beehive_unlock('x')";
        let fewest = (0..9).map(|_| a.pages_touched(round)).min().unwrap();
        (fewest, a.int(COUNT))
    };
    let off = pages("history_rows = 0; SET beehive.history_min_duration = 0");
    let brief = pages("history_rows = 99; SET beehive.history_min_duration = '1 h'");
    let recorded = pages("history_min_duration = 0");
    assert_eq!((brief, off.1, recorded.1), (off, 0, 9));
    assert!(recorded.0 > brief.0);
}

#[test]
fn a_full_history_drops_its_oldest_row_for_each_new_one() {
    let db = recording();
    set(&db, "history_rows = 50");
    let mut conns = db.nodes(4);
    race(&mut conns, |_, conn| cycle(conn, 200));
    // A row that was uncommitted when its turn came is left to the cleanup.
    conns[0].run("SELECT beehive_cleanup()");
    conns[0].gives(COUNT, "50");
    cycle(&mut conns[0], 70);
    conns[0].gives(
        "SELECT count(*), min(name::int) FROM beehive_history",
        "50|21",
    );
}

#[test]
fn cleanup_in_passing_follows_a_lower_limit_and_the_retention() {
    let mut a = recording().node("a");
    cycle(&mut a, 500);
    a.takes("x");
    for (setting, left) in [
        ("history_rows = 100; SET beehive.retention = 0", 100),
        ("retention = '1 ms'", 0),
    ] {
        a.run(&format!("SET beehive.{setting}"));
        a.wait_until(&format!(
            "SELECT ({COUNT}) = {left} FROM beehive_renew('x')"
        ));
    }
}

#[test]
fn neither_a_long_history_nor_an_old_snapshot_slows_a_write_or_the_read_of_one_lock() {
    let server = Server::builder().set("fsync", "off").start();
    let db = server.create_database("long");
    set(&db, "history_min_duration = 0");
    set(&db, "history_rows = 3000");
    let (mut a, mut reader) = (db.node("a"), db.connect());
    let pages = |conn: &mut Conn, sql| (0..5).map(|_| conn.pages_touched(sql)).min().unwrap();
    let write = "SELECT beehive_acquire('x'), beehive_unlock('x')";
    cycle(&mut a, 3000);
    let fresh = pages(&mut a, write);
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    (0..2).for_each(|_| cycle(&mut a, 3000));
    let later = pages(&mut a, write);
    assert!(later <= fresh + 4, "{later} pages against {fresh}");
    let one = pages(&mut a, "SELECT * FROM beehive_history WHERE name = '2500'");
    let all = pages(&mut a, "TABLE beehive_history");
    assert!(one <= 10 && all > 100, "{one} pages against {all}");
}

#[test]
fn a_maintenance_command_on_it_holds_up_no_lock_and_the_log_has_what_it_misses() {
    let db = recording();
    let (mut a, mut admin) = (db.node("web-1"), db.connect());
    cycle(&mut a, 1);
    let token = a.takes("invoices");
    admin.run("BEGIN; LOCK TABLE beehive_private.past_holds");
    a.run("SET lock_timeout = '1 ms'; SELECT beehive_unlock('invoices')");
    db.node("b").takes("invoices");
    admin.run("COMMIT; SELECT beehive_force_unlock('invoices')");
    a.gives(ENDS, "1|web-1|released\ninvoices|b|forced");
    let words = ["beehive_history", "invoices", "web-1", &token.to_string()];
    assert_mentions(db.log().join("\n").as_str(), &words);
}

#[test]
fn nor_does_one_on_an_index_of_it() {
    for index in ["past_holds_by_place", "past_holds_pkey"] {
        let db = recording();
        let (mut a, mut admin) = (db.node("a"), db.connect());
        cycle(&mut a, 1);
        admin.run(&format!(
            "BEGIN; ALTER INDEX beehive_private.{index} SET TABLESPACE pg_default"
        ));
        // A new connection's first write also sweeps the table.
        let mut b = db.node("b");
        b.run("SET lock_timeout = '1 ms'; SELECT beehive_acquire('x'), beehive_unlock('x')");
        admin.run("COMMIT");
        b.gives(ENDS, "1|a|released");
    }
}

#[test]
fn a_dump_carries_it_and_the_copy_goes_on_from_its_latest_row() {
    let (db, copy) = (recording(), Database::without_extension(""));
    cycle(&mut db.node("a"), 3);
    let dump = output_of(db.program("pg_dump").arg("--inserts"));
    let statements = dump.lines().filter(|line| !line.starts_with('\\'));
    (copy.connect()).run(&Vec::from_iter(statements).join("\n"));
    let mut b = copy.node("b");
    b.run("SET beehive.history_min_duration = 0; SET beehive.history_rows = 3");
    cycle(&mut b, 1);
    b.gives(ENDS, "1|b|released\n2|a|released\n3|a|released");
}
