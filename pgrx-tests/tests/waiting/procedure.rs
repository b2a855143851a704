//! `CALL beehive_lock`, which waits without a snapshot.

use beehive_tests::{Conn, Database, Inspect, enqueue, eventually};

use crate::{ACQUIRE, UNLOCK, held_by_a};

const LOCK: &str = "CALL beehive_lock('x')";
const CREATE_TABLE: &str = "CREATE TABLE t AS SELECT generate_series(1, 1000) AS id";

fn vacuum_empties_the_table(conn: &mut Conn) -> bool {
    conn.run("VACUUM t");
    conn.is("SELECT pg_relation_size('t') = 0")
}

#[test]
fn it_takes_the_arguments_of_acquire_and_gives_the_token() {
    let mut conn = Database::new().connect();
    let call = "CALL beehive_lock('x', 'a', lease => '90 s', thread => 't', description => 'why',
                                  metadata => '1', if_held => 'reenter', permits => 2)";
    let token = conn.int(call);
    assert_eq!(conn.int(call), token);
    assert_eq!(
        conn.status(
            "x",
            "token, node, thread, lease, description, metadata, hold_count, mode"
        ),
        format!("{token}|a|t|00:01:30|why|1|2|shared")
    );
}

#[test]
fn it_gives_null_once_the_wait_has_passed() {
    let (db, mut a) = held_by_a();
    let (mut b, asked) = (db.node("b"), a.now());
    assert_eq!(b.text("CALL beehive_lock('x', wait => '0')"), "NULL");
    assert_eq!(b.text("CALL beehive_lock('x', wait => '1.2 s')"), "NULL");
    assert!(a.is(&format!("SELECT clock_timestamp() - '{asked}' >= '1.2 s'")));
    assert_eq!(a.queue("x"), "");
    assert_eq!(
        a.text("CALL beehive_lock('x', if_held => 'refuse')"),
        "NULL"
    );
}

#[test]
fn it_is_refused_in_a_transaction_block_even_when_the_lock_is_free() {
    let mut a = Database::new().node("a");
    let error = a.fails(&format!("BEGIN; {LOCK}"), "2D000");
    assert!(error.hint().is_some(), "{error}");
    a.run("ROLLBACK");
    assert_eq!(a.holders("x"), "");
}

#[test]
fn it_works_as_a_prepared_statement() {
    let (db, mut a) = held_by_a();
    let mut b = db.connect();
    let waiter =
        std::thread::spawn(move || b.query_one("CALL beehive_lock($1, $2)", &[&"x", &"b"]));
    a.wait_for_queue("x", "b");
    a.run("CREATE TABLE t (id int)");
    a.run("CREATE INDEX CONCURRENTLY ON t (id)");
    a.run(UNLOCK);
    let token: i64 = waiter.join().unwrap().unwrap().get("token");
    assert_eq!(a.status("x", "token"), token.to_string());
}

#[test]
fn the_holder_builds_an_index_concurrently_while_others_keep_their_places() {
    for level in ["read committed", "repeatable read", "serializable"] {
        let (db, mut a) = held_by_a();
        a.run(CREATE_TABLE);
        a.run(&format!(
            "ALTER DATABASE {} SET default_transaction_isolation = '{level}'",
            db.name()
        ));
        let [b, c] = ["b", "c"].map(|node| enqueue(&db, node, LOCK));
        a.run("CREATE INDEX CONCURRENTLY t_id ON t (id)");
        assert!(a.is("SELECT indisvalid FROM pg_index WHERE indexrelid = 't_id'::regclass"));
        assert_eq!(a.queue("x"), "b c", "{level}");
        a.run(UNLOCK);
        b.finish().0.run(UNLOCK);
        c.finish();
        assert_eq!(a.holders("x"), "c");
    }
}

#[test]
fn it_does_not_hold_back_vacuum_as_the_function_does() {
    let (db, mut a) = held_by_a();
    a.run(CREATE_TABLE);
    let procedure = enqueue(&db, "b", LOCK);
    let function = enqueue(&db, "c", ACQUIRE);
    a.run("DELETE FROM t");
    assert!(!vacuum_empties_the_table(&mut a));
    a.run(&format!("SELECT pg_cancel_backend({})", function.pid()));
    eventually("VACUUM removes the deleted rows", || {
        vacuum_empties_the_table(&mut a)
    });
    assert_eq!(a.queue("x"), "b");
    a.run(UNLOCK);
    procedure.finish();
}

/// A DO block that calls the procedure between these statements.
fn block_around_the_call(before: &str, after: &str) -> String {
    format!(
        "DO $$ DECLARE t bigint; BEGIN {before}; CALL beehive_lock('x', token => t); {after}; END $$"
    )
}

#[test]
fn it_is_refused_after_a_guard_which_its_commit_would_end() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SELECT beehive_acquire('y')");
    let guarded = block_around_the_call("PERFORM beehive_guard('y')", "NULL");
    b.fails(&guarded, "2D000");
    a.run(UNLOCK);
    b.fails(&guarded, "2D000");
    assert_eq!(a.holders("x"), "");
}

#[test]
fn it_commits_the_earlier_work_of_a_do_block_whether_or_not_it_waits() {
    let (db, mut a) = held_by_a();
    a.run("CREATE TABLE work ()");
    let failing = block_around_the_call("INSERT INTO work DEFAULT VALUES", "RAISE 'too late'");
    let b = enqueue(&db, "b", &failing);
    a.run(UNLOCK);
    let (mut b, _) = b.fails("P0001");
    assert_eq!(a.int("SELECT count(*) FROM work"), 1);

    b.run("SELECT beehive_release('x')");
    b.fails(&failing, "P0001");
    assert_eq!(a.int("SELECT count(*) FROM work"), 2);
}
