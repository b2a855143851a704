//! Who excludes whom.

use beehive_tests::{Database, Inspect, Locks, assert_hinted, assert_mentions, user};

use super::{Paths, unlock};

#[test]
fn a_path_excludes_itself_and_the_paths_above_and_below_it_and_no_others() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes_path("tenant/42");
    for related in ["tenant", "tenant/42", "tenant/42/doc", "tenant/42/doc/7"] {
        assert!(!b.could_take(related), "{related}");
    }
    for other in ["tenant/420", "tenant/4", "tenant/43/doc", "tenants", "42"] {
        assert!(b.could_take(other), "{other}");
    }
    a.run(&unlock("tenant/42"));
    for related in ["tenant", "tenant/42", "tenant/42/doc/7"] {
        assert!(b.could_take(related), "{related}");
    }
    assert_eq!(a.intents(), 0);
}

#[test]
fn a_plain_exclusive_hold_and_the_paths_at_or_below_its_name_exclude_each_other() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for plain in ["t", "t/1", "t/1/x"] {
        // Twice, since a lock that has been used before is granted by a shorter way.
        for _ in 0..2 {
            a.takes(plain);
            assert!(!b.tries_path("t/1/x"), "{plain}");
            a.run(&unlock(plain));
            b.takes_path("t/1/x");
            assert!(!a.tries(plain), "{plain}");
            b.run(&unlock("t/1/x"));
        }
    }
}

#[test]
fn every_call_that_grants_an_exclusive_hold_sees_the_paths_below() {
    let db = Database::new();
    db.node("a").takes_path("t/1");
    let mut b = db.node("b");
    b.gives("SELECT beehive_acquire_all('{s,t}', wait => '0')", "f");
    b.gives("SELECT name FROM beehive_acquire_any('{t,u}')", "u");
    b.gives("SELECT beehive_job_start('t')", "NULL");
    b.run("SELECT beehive_request('t')");
    b.gives("SELECT beehive_await('t', wait => '0')", "NULL");
    b.run("SELECT beehive_acquire('t', shared => true)");
    b.gives("SELECT beehive_convert('t', wait => '0')", "NULL");
}

#[test]
fn a_plain_name_is_not_split() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes("t/1");
    b.takes_path("t");
    a.takes("t/2");
}

#[test]
fn a_shared_hold_excludes_the_path_of_its_own_name_and_none_below() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    b.takes_path("t/1/x");
    a.int("SELECT beehive_acquire('t/1', permits => 1, wait => '0')");
    b.takes_path("t/1/y");
    assert!(!b.tries_path("t/1"));
    a.gives(
        "SELECT beehive_acquire('t/1/x', shared => true, wait => '0')",
        "NULL",
    );
}

#[test]
fn a_holder_may_nest_its_paths_and_releasing_one_leaves_the_others_whole() {
    let paths = ["t/1", "t/1/x", "t/1/y"];
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for kept in paths {
        paths.iter().for_each(|path| _ = a.takes_path(path));
        for path in paths.iter().filter(|path| **path != kept) {
            a.run(&unlock(path));
        }
        for related in ["t", "t/1", kept, &format!("{kept}/below")] {
            assert!(!b.could_take(related), "{related} beside {kept}");
        }
        a.run(&unlock(kept));
        assert!(b.could_take("t"));
    }
}

#[test]
fn another_thread_and_another_role_are_other_holders() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes_path("t/1");
    let mut namesake = user(&db, "other", "a");
    for related in ["t", "t/1", "t/1/x"] {
        let sql = format!("SELECT beehive_acquire_path('{related}', wait => '0', thread => 'x')");
        a.gives(&sql, "NULL");
        assert!(!namesake.tries_path(related));
    }
}

#[test]
fn a_plain_hold_is_not_taken_for_the_path_until_it_has_expired() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.takes("t/1");
    for call in ["acquire_path", "request_path"] {
        assert_hinted(&a.fails(&format!("SELECT beehive_{call}('t/1')"), "55006"));
    }
    let expired = a.takes_and_outlives("t/2");
    assert!(a.takes_path("t/2") > expired);
    assert!(!b.tries("t"));
}

#[test]
fn tokens_rise_across_related_paths() {
    let db = Database::new();
    let mut a = db.node("a");
    let tokens = ["t/1/x", "t", "t/1", "t/1/x"].map(|path| {
        let token = a.takes_path(path);
        a.run(&unlock(path));
        token
    });
    assert!(tokens.is_sorted_by(|one, next| one < next), "{tokens:?}");
}

#[test]
fn an_uncommitted_grant_or_unlock_excludes_and_a_rollback_undoes_it() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    a.run("BEGIN; SAVEPOINT s");
    a.takes_path("t/1/x");
    assert!(!b.tries("t") && b.could_take("t/1/y"));
    a.run("ROLLBACK TO s");
    assert!(b.could_take("t"));
    a.takes_path("t/1/x");
    a.run("COMMIT; BEGIN; SELECT beehive_unlock('t/1/x')");
    assert!(!b.tries("t"));
    a.run("ROLLBACK");
    assert!(!b.tries("t") && !b.tries_path("t/1"));
}

#[test]
fn a_name_with_an_empty_part_is_refused_and_any_other_text_is_a_part() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    for name in ["'/'", "'/a'", "'a/'", "'a//b'", "''", "NULL"] {
        a.fails(&format!("SELECT beehive_acquire_path({name})"), "22023");
        a.fails(&format!("SELECT beehive_request_path({name})"), "22023");
    }
    a.takes_path("é%/ /../\\'");
    assert!(!b.could_take("é%/ ") && b.could_take("é_/ ") && b.could_take("é%/x"));

    let deepest = ["x"; 128].join("/");
    a.takes_path(&deepest);
    assert!(!b.tries("x") && !b.tries(&deepest[..253]));
    a.fails(&super::acquire(&format!("{deepest}x")), "22023");
    a.run(&unlock(&deepest));
    assert!(b.tries("x"));

    let long = "repeat('😀', 255)";
    a.int(&format!(
        "SELECT beehive_acquire_path(repeat('😀', 253) || '/😀', {long}, thread => {long},
                                     description => repeat('😀', 4096))"
    ));
}

#[test]
fn the_views_show_a_path_as_one_hold_and_an_ancestor_says_what_is_below_it() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire_path('t/1/x', description => 'split'), beehive_acquire('u/1')");
    a.gives(
        "SELECT name, state, mode, description, is_path FROM beehive_locks ORDER BY name",
        "t/1/x|held|exclusive|split|t\nu/1|held|exclusive|NULL|f",
    );
    a.gives("SELECT node, holds FROM beehive_nodes", "a|2");
    let line = a.text("SELECT beehive_describe('t')");
    assert_mentions(&*line, &["\"t/1/x\"", "\"a\""]);
    assert_eq!(a.holders("t"), "");
}

#[test]
fn paths_need_the_level_user_and_a_writable_transaction() {
    let db = Database::new();
    let role = db.create_role("watcher");
    let mut admin = db.connect();
    admin.run(&format!("SELECT beehive_grant('{role}', 'monitor')"));
    admin.run("SET default_transaction_read_only = on");
    for call in ["acquire_path", "request_path"] {
        let sql = format!("SELECT beehive_{call}('t/1')");
        db.connect_as(&role).fails(&sql, "42501");
        admin.fails(&sql, "25006");
    }
}
