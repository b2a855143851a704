//! Errors name the lock and the present holder, and leave the connection usable.

use beehive_tests::{Database, Locks, assert_hinted, assert_mentions};

const NEED_THE_HOLD: [&str; 3] = ["beehive_renew", "beehive_unlock", "beehive_guard"];

#[test]
fn losing_a_hold_names_the_lock_and_its_new_holder() {
    let db = Database::new();
    let mut late = db.node("web-1");
    late.takes_and_outlives("reindex");
    db.connect()
        .run("SELECT beehive_try_acquire('reindex', 'web-2', thread => 'worker-7')");
    for call in NEED_THE_HOLD {
        let error = late.fails(&format!("SELECT {call}('reindex')"), "55000");
        assert_mentions(error.message(), &["reindex"]);
        assert_mentions(error.detail(), &["web-2", "worker-7"]);
        assert_hinted(&error);
    }
}

#[test]
fn a_lock_that_nobody_holds_is_named_without_its_last_holder() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_try_acquire('reindex', 'web-2'), beehive_unlock('reindex', 'web-2')");
    for call in NEED_THE_HOLD {
        for name in ["reindex", "missing"] {
            let error = a.fails(&format!("SELECT {call}('{name}')"), "55000");
            assert_mentions(error.message(), &[name]);
            assert!(!error.to_string().contains("web-2"), "{error}");
        }
    }
}

#[test]
fn asking_in_another_mode_is_55006() {
    let mut a = Database::new().node("a");
    a.run("SELECT beehive_acquire('reading', shared => true), beehive_acquire('writing')");
    let before = a.all_locks();
    for (name, call) in [
        ("reading", "beehive_try_acquire('reading')"),
        ("reading", "beehive_acquire('reading')"),
        ("writing", "beehive_acquire('writing', shared => true)"),
    ] {
        let error = a.fails(&format!("SELECT {call}"), "55006");
        assert_mentions(error.message(), &[name]);
        assert_hinted(&error);
    }
    assert_eq!(a.all_locks(), before);
}

#[test]
fn a_refused_megabyte_is_not_echoed() {
    let mut a = Database::new().node("a");
    let error = a.fails("SELECT beehive_try_acquire(repeat('x', 1000000))", "22023");
    assert_mentions(error.to_string().as_str(), &["255"]);
    assert!(error.to_string().len() < 2000);
}

#[test]
fn an_error_leaves_the_lock_usable_by_others_at_once() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run(
        "BEGIN; DO $$ BEGIN FOR n IN 1..500 LOOP
             BEGIN PERFORM beehive_renew('x'); EXCEPTION WHEN SQLSTATE '55000' THEN END;
         END LOOP; END $$",
    );
    assert!(b.tries("x"));
    a.run("COMMIT");
    assert_eq!(db.log(), [""; 0], "no warning of a leak");
}
