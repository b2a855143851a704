//! The limit that the server stores.

use beehive_tests::{Database, Inspect, Locks, assert_mentions, enqueue, race, user};

use super::{UNLOCK, set_permits, share, tries};

const ONE: &str = "weight => 1";

#[test]
fn a_stored_limit_governs_every_shared_caller_until_it_is_removed() {
    let db = Database::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|node| db.node(node));
    a.run(&set_permits("2"));
    assert!(tries(&mut a, "permits => 1") && tries(&mut b, "permits => 1"));
    assert!(!tries(&mut c, "permits => 9") && !tries(&mut c, ONE));
    c.gives(
        "SELECT beehive_acquire_all('{x}', shared => true, wait => '0')",
        "f",
    );
    a.run(&set_permits("NULL"));
    assert!(!tries(&mut c, "permits => 2") && tries(&mut c, "permits => 3"));
    a.gives("SELECT * FROM beehive_limits", "");
}

#[test]
fn raising_the_limit_admits_waiters_in_their_order() {
    let db = Database::new();
    let mut admin = db.connect();
    admin.run(&set_permits("0"));
    let [a, b, c] = ["a", "b", "c"].map(|node| enqueue(&db, node, &share(ONE)));
    admin.run(&set_permits("2"));
    assert_eq!([a.text(), b.text()], ["t"; 2]);
    assert_eq!(admin.queue("x"), "c");
    admin.gives("SELECT * FROM beehive_limits", "x|2|2|1");
    admin.run(&set_permits("NULL"));
    assert_eq!(c.text(), "t");
}

#[test]
fn lowering_the_limit_takes_no_hold() {
    let db = Database::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|node| db.node(node));
    a.run(&set_permits("2"));
    assert!(tries(&mut a, ONE) && tries(&mut b, ONE));
    a.run(&set_permits("0"));
    assert!(tries(&mut a, ONE), "a holder still renews");
    assert_eq!(a.holders("x"), "a b");
    a.run(&set_permits("1"));
    a.run(UNLOCK);
    assert!(!tries(&mut c, ONE));
    b.run(UNLOCK);
    assert!(tries(&mut c, ONE));
}

#[test]
fn a_paused_lock_can_be_taken_exclusively_past_its_waiters() {
    let db = Database::new();
    let mut a = db.node("a");
    assert!(tries(&mut a, ONE));
    a.run(&set_permits("0"));
    let paused = enqueue(&db, "paused", &share(ONE));
    let writer = enqueue(&db, "writer", "SELECT beehive_acquire('x') > 0");
    a.run(UNLOCK);
    let (mut writer, _) = writer.finish();
    writer.run(&format!("{}; {UNLOCK}", set_permits("1")));
    assert_eq!(paused.text(), "t");
}

#[test]
fn a_new_limit_is_in_force_for_others_once_it_commits() {
    let db = Database::new();
    let (mut admin, mut a) = (db.connect(), db.node("a"));
    admin.run(&set_permits("0"));
    for change in ["5", "NULL"] {
        admin.run(&format!("BEGIN; {}", set_permits(change)));
        assert!(!tries(&mut a, ONE) && tries(&mut admin, ONE));
        admin.run("ROLLBACK");
        assert!(!tries(&mut a, ONE));
    }
    admin.run(&format!("BEGIN; {}", set_permits("5")));
    let second = db.connect().block(&set_permits("7"));
    admin.run("COMMIT");
    second.finish();
    a.gives("SELECT name, permits FROM beehive_limits", "x|7");
}

#[test]
fn cleanup_and_forcing_leave_the_limit() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run(&set_permits("3"));
    assert!(tries(&mut a, ONE));
    a.run("SELECT beehive_force_unlock('x'), beehive_release_node()");
    a.run("SET beehive.retention = '1 ms'; SELECT pg_sleep(0.01); SELECT beehive_cleanup()");
    a.gives("SELECT * FROM beehive_limits", "x|3|0|0");
    a.gives("SELECT name, state FROM beehive_locks", "x|free");
    assert_mentions(&*a.text("SELECT beehive_describe('x')"), &["limit", "3"]);
}

#[test]
fn only_an_administrator_sets_a_limit_and_it_is_not_negative() {
    let db = Database::new();
    let mut worker = user(&db, "worker", "w");
    worker.fails(&set_permits("1"), "42501");
    worker.gives("SELECT * FROM beehive_limits", "");
    let mut stranger = db.connect_as(&db.create_role("stranger"));
    stranger.fails("SELECT * FROM beehive_limits", "42501");
    let mut admin = db.connect();
    admin.fails(&set_permits("-1"), "22023");
    admin.fails("SELECT beehive_set_permits(NULL, 1)", "22023");
    admin.run(&set_permits("2147483647"));
    assert!(tries(&mut admin, "weight => 2147483647") && !tries(&mut worker, ONE));
}

#[test]
fn the_report_warns_while_holders_disagree_on_permits_and_no_limit_is_stored() {
    let db = Database::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|node| db.node(node));
    let warns = "SELECT (beehive_report() -> 'warnings')::text LIKE '%beehive_set_permits%'";
    assert!(tries(&mut a, "permits => 3") && tries(&mut b, "permits => 3"));
    assert!(!a.is(warns));
    assert!(tries(&mut c, "permits => 5"));
    assert!(a.is(warns));
    a.run(&set_permits("5"));
    assert!(!a.is(warns));
}

/// Each caller adds up the weights that are held while it has its own.
#[test]
fn racing_callers_never_pass_the_greatest_limit() {
    let db = Database::new();
    db.connect().run(&set_permits("4"));
    race(&mut db.nodes(6), |index, node| {
        node.run("SET synchronous_commit = off");
        for round in 0..50 {
            if index == 0 {
                node.run(&set_permits(&(round % 5).to_string()));
                continue;
            }
            assert!(node.is(&share(&format!("weight => {}", 1 + (index + round) % 3))));
            let used = node.int("SELECT used FROM beehive_limits");
            assert!((1..=4).contains(&used), "{used}");
            node.run(UNLOCK);
        }
    });
}
