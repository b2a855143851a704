//! `beehive_acquire_all` and `beehive_acquire_any`.

use beehive_tests::{Conn, Database, Inspect, Locks, enqueue, together};

use crate::{TRY, UNLOCK, held_by_a};

fn held_names(conn: &mut Conn, node: &str) -> Vec<String> {
    conn.rows(&format!(
        "SELECT name FROM beehive_held_locks WHERE node = '{node}' ORDER BY 1"
    ))
}

#[test]
fn all_takes_each_name_once() {
    let mut a = Database::new().node("a");
    assert!(a.is("SELECT beehive_acquire_all('{y,x,y}', lease => '90 s', thread => 't', description => 'why')"));
    assert_eq!(
        a.rows(
            "SELECT name, hold_count, lease, thread, description FROM beehive_held_locks ORDER BY 1"
        ),
        ["x|1|00:01:30|t|why", "y|1|00:01:30|t|why"]
    );
    assert!(a.is("SELECT beehive_acquire_all('{}')"));
}

#[test]
fn all_takes_none_if_one_is_held() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    for wait in ["0", "50 ms"] {
        assert!(!b.is(&format!(
            "SELECT beehive_acquire_all('{{w,x,y}}', wait => '{wait}')"
        )));
        assert_eq!(held_names(&mut a, "b"), [""; 0]);
        assert_eq!(a.int("SELECT count(*) FROM beehive_requests"), 0);
    }
}

#[test]
fn a_refused_set_leaves_the_callers_earlier_holds_and_other_expired_ones() {
    let (db, mut a) = held_by_a();
    a.run("SELECT beehive_acquire('v', lease => '1 ms')");
    a.wait_for_expiry("v");
    let mut b = db.node("b");
    let token = b.int("SELECT beehive_acquire('w')");
    assert!(!b.is("SELECT beehive_acquire_all('{v,w,x}', wait => '20 ms')"));
    assert_eq!(b.int("SELECT beehive_token('w')"), token);
    assert_eq!(a.status("v", "node, state"), "a|expired");
}

#[test]
fn a_refused_try_of_a_set_writes_nothing_and_takes_over_nothing() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let token = a.takes_and_outlives("aa");
    db.node("c").takes("ab");
    assert!(!b.is("BEGIN; SELECT beehive_acquire_all('{aa,ab}', wait => '0')"));
    assert!(b.is("SELECT pg_current_xact_id_if_assigned() IS NULL"));
    assert_eq!(a.text("SELECT beehive_heartbeat()"), "{}");
    a.run(&format!("SELECT beehive_renew('aa', token => {token})"));
}

#[test]
fn all_waits_for_the_last_of_its_names_and_their_leases_start_then() {
    let (db, mut a) = held_by_a();
    a.run("SELECT beehive_acquire('y')");
    let b = enqueue(&db, "b", "SELECT beehive_acquire_all('{w,x,y}')");
    a.run(UNLOCK);
    a.outlast("200 ms");
    assert_eq!(held_names(&mut a, "b"), [""; 0]);
    let freed = a.now();
    a.run("SELECT beehive_unlock('y')");
    assert_eq!(b.text(), "t");
    assert_eq!(held_names(&mut a, "b"), ["w", "x", "y"]);
    assert!(a.is(&format!(
        "SELECT min(expires_at - lease) > '{freed}'::timestamptz - interval '50 ms' FROM beehive_held_locks"
    )));
}

#[test]
fn shared_sets_overlap() {
    let db = Database::new();
    for (node, names) in [("a", "{x,y}"), ("b", "{y,z}")] {
        assert!(db.node(node).is(&format!(
            "SELECT beehive_acquire_all('{names}', shared => true)"
        )));
    }
    let mut c = db.node("c");
    assert_eq!(c.holders("y"), "a b");
    assert!(!c.is("SELECT beehive_acquire_all('{y}', wait => '0')"));
}

#[test]
fn sets_in_any_order_never_deadlock_or_overlap() {
    let db = Database::new();
    together(6, |worker| {
        let mut conn = db.node(&format!("worker {worker}"));
        conn.run("SET deadlock_timeout = '10 ms'");
        let mut random = fastrand::Rng::with_seed(worker as u64);
        let mut names = ["p", "q", "r", "s", "t"];
        for _ in 0..60 {
            random.shuffle(&mut names);
            let set = names[..3].join(",");
            assert!(conn.is(&format!("SELECT beehive_acquire_all('{{{set}}}')")));
            let sole_holder = format!(
                "SELECT count(*), bool_and(node = beehive_node_id())
                 FROM unnest('{{{set}}}'::text[]) wanted, beehive_status(wanted)"
            );
            assert_eq!(conn.text(&sole_holder), "3|t");
            assert_eq!(conn.int("SELECT beehive_release_node()"), 3);
        }
    });
}

#[test]
fn any_takes_one_free_name_by_default_and_keeps_to_it() {
    let (db, _) = held_by_a();
    let mut b = db.node("b");
    let taken = b.text("SELECT name, token FROM beehive_acquire_any('{x,y,z}')");
    assert_eq!(
        b.text("SELECT name, token FROM beehive_held_locks WHERE node = 'b'"),
        taken
    );
    assert_eq!(
        b.text("SELECT name, token FROM beehive_acquire_any('{z,y,x,w}')"),
        taken
    );
    assert_eq!(b.holders("x"), "a");
}

#[test]
fn any_renews_the_callers_holds_and_tops_them_up() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    b.run("SELECT beehive_acquire('busy'), beehive_acquire('expired', lease => '1 ms')");
    b.wait_for_expiry("expired");
    b.run("BEGIN; SELECT beehive_acquire('pending')");
    let names = a.rows(
        "SELECT name FROM beehive_acquire_any('{busy,pending,expired,new,new,x}', max_count => 5,
                                              lease => '1 hour') ORDER BY 1",
    );
    assert_eq!(names, ["expired", "new", "x"]);
    assert_eq!(a.status("x", "lease, hold_count"), "01:00:00|1");
}

#[test]
fn any_gives_no_rows_when_nothing_can_be_taken() {
    let (db, mut a) = held_by_a();
    let mut b = db.node("b");
    for names in ["{x}", "{}"] {
        assert_eq!(
            b.int(&format!(
                "SELECT count(*) FROM beehive_acquire_any('{names}')"
            )),
            0
        );
    }
    a.run(UNLOCK);
    assert!(a.is(TRY), "it joined no queue");
}

#[test]
fn racing_workers_share_out_every_shard() {
    let db = Database::new();
    for round in 0..10 {
        let mut shards = together(4, |worker| {
            db.node(&format!("worker {worker}")).rows(&format!(
                "SELECT name FROM beehive_acquire_any(
                     ARRAY(SELECT '{round}/' || generate_series(1, 12)), max_count => 3)"
            ))
        })
        .concat();
        assert_eq!(shards.len(), 12);
        shards.sort();
        shards.dedup();
        assert_eq!(shards.len(), 12);
    }
}

#[test]
fn bad_sets_are_refused_and_change_nothing() {
    let mut a = Database::new().node("a");
    for names in [
        "NULL",
        "'{x,NULL}'",
        "'{x,\"\"}'",
        "ARRAY(SELECT generate_series(0, 100000)::text)",
    ] {
        for function in ["beehive_acquire_all", "beehive_acquire_any"] {
            a.fails(&format!("SELECT {function}({names})"), "22023");
        }
    }
    a.fails(
        "SELECT beehive_acquire_any('{x}', max_count => -1)",
        "22023",
    );
    assert_eq!(a.int("SELECT count(*) FROM beehive_locks"), 0);
}
