//! `free_since` of `beehive_locks`, and `thread` and `token` of `beehive_events`.

use beehive_tests::{Conn, Database, Inspect, Locks};

/// Asserts that these statements are what left the lock `x` free.
#[track_caller]
fn frees(conn: &mut Conn, sql: &str) {
    let before = conn.now();
    conn.run(sql);
    let after = conn.now();
    let columns = format!("state, free_since BETWEEN '{before}' AND '{after}'");
    conn.sees("x", &columns, "free|t");
}

#[test]
fn free_since_is_when_the_last_hold_was_given_up() {
    let mut a = Database::new().node("a");
    frees(&mut a, "SELECT beehive_create('x')");
    for end in ["unlock('x')", "force_unlock('x')", "release_node()"] {
        a.takes("x");
        a.sees("x", "free_since", "NULL");
        frees(&mut a, &format!("SELECT beehive_{end}"));
    }
    a.run("SELECT beehive_acquire('x', node, shared => true) FROM unnest('{a,b}'::text[]) node");
    a.run("SELECT beehive_unlock('x', 'b')");
    frees(&mut a, "SELECT beehive_unlock('x', 'a')");

    let since = a.status("x", "free_since");
    a.run("SELECT beehive_request('x'), beehive_create('x')");
    a.run("SELECT beehive_release('x')");
    a.run("BEGIN; SELECT beehive_try_acquire('x'); ROLLBACK");
    a.gives("SELECT free_since FROM beehive_locks", &since);
    a.takes_and_outlives("x");
    a.sees("x", "free_since", "NULL");
}

#[test]
fn a_hold_that_ends_with_its_connection_is_free_from_then() {
    let db = Database::new();
    let (mut keeper, mut observer) = (db.node("a"), db.connect());
    keeper.run("SELECT beehive_acquire('x', keep_alive => true)");
    let (pid, before) = (keeper.pid(), observer.now());
    drop(keeper);
    observer.wait_for_exit(pid);
    observer.sees("x", &format!("free_since > '{before}'"), "t");
}

#[test]
fn job_state_tells_a_job_s_record_from_work_in_progress() {
    let mut a = Database::new().node("a");
    a.takes("plain");
    a.run(
        "SELECT beehive_job_start(job, permanent => true) FROM unnest('{done,busy}'::text[]) job",
    );
    a.run("SELECT beehive_job_finish('done')");
    a.gives(
        "SELECT name, job_state FROM beehive_held_locks",
        "busy|running\ndone|finished\nplain|NULL",
    );
}

#[test]
fn an_event_has_the_thread_and_the_token_of_the_hold_that_was_lost() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let taken = a.int("SELECT beehive_acquire('x', thread => 't1', lease => '1 ms')");
    b.run("SELECT beehive_acquire('x', thread => 'winner')");
    let forced = a.takes("y");
    b.run("SELECT beehive_force_unlock('y')");
    let evicted = a.int("BEGIN; SELECT beehive_acquire('z', thread => 't3', lease => '50 ms')");
    b.run("SELECT beehive_acquire('z')");
    b.gives(
        "SELECT event, node, thread, token FROM beehive_events",
        &format!("takeover|a|t1|{taken}\nforce_unlock|a|NULL|{forced}\neviction|a|t3|{evicted}"),
    );
}

#[test]
fn releasing_another_role_s_node_logs_one_line_and_an_event_for_each_hold() {
    let db = Database::new();
    let mut owner = beehive_tests::user(&db, "logged", "gone");
    crate::take_numbered(&mut owner, "n", 50);
    let mut admin = db.node("admin");
    admin.gives("SELECT beehive_release_node('gone')", "50");
    admin.gives("SELECT beehive_release_node('gone')", "0");
    let log = db.log();
    assert_eq!(log.len(), 1, "{log:#?}");
    beehive_tests::assert_mentions(&*log[0], &["\"gone\"", "50 holds", "\"admin\"", "postgres"]);
    admin.gives("SELECT count(*) FROM beehive_events", "50");
}
