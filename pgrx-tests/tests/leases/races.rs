//! Many connections at once: exactly one wins, and losing is never an error.

use std::sync::atomic::{AtomicBool, Ordering};

use beehive_tests::{Conn, Database, ISOLATION_LEVELS, Locks, eventually, race};

const CLIENTS: usize = 8;
const NAMES: usize = 150;

/// Has the clients call `function` on the same names in the same order, each at its own isolation
/// level, and asserts that it was true once for each name.
#[track_caller]
fn assert_one_winner_each(db: &Database, function: &str) {
    let mut conns = db.nodes(CLIENTS);
    for name in 0..NAMES {
        let results = race(&mut conns, |index, conn| {
            let level = ISOLATION_LEVELS[index % ISOLATION_LEVELS.len()];
            conn.is(&format!(
                "BEGIN ISOLATION LEVEL {level}; SELECT {function}('{name}'); COMMIT"
            ))
        });
        let winners = results.iter().filter(|&&won| won).count();
        assert_eq!(winners, 1, "on {name}: {results:?}");
    }
    conns[0].gives("SELECT count(*) FROM beehive_locks", &NAMES.to_string());
}

fn for_each_name(call: &str) -> String {
    format!("SELECT {call} FROM generate_series(0, {NAMES} - 1) n")
}

#[test]
fn one_client_wins_a_new_name() {
    let db = Database::new();
    assert_one_winner_each(&db, "beehive_try_acquire");
    assert_eq!(db.log(), [""; 0]);
}

#[test]
fn one_client_wins_a_free_name() {
    let db = Database::new();
    db.connect().run(&for_each_name("beehive_create(n::text)"));
    assert_one_winner_each(&db, "beehive_try_acquire");
}

#[test]
fn one_client_wins_an_expired_name() {
    let db = Database::new();
    let mut gone = db.node("gone");
    gone.run(&for_each_name(
        "beehive_try_acquire(n::text, lease => '1 ms')",
    ));
    gone.wait_until("SELECT count(*) = 0 FROM beehive_held_locks");
    assert_one_winner_each(&db, "beehive_try_acquire");
}

#[test]
fn one_client_creates_a_name() {
    assert_one_winner_each(&Database::new(), "beehive_create");
}

#[test]
fn either_the_late_renewal_or_the_takeover_wins() {
    let mut conns = Database::new().nodes(2);
    for name in 0..NAMES {
        conns[0].takes_and_outlives(&name.to_string());
        let won = race(&mut conns, |_, conn| {
            conn.is(&format!(
                "SELECT beehive_try_acquire('{name}', lease => '1 hour')"
            ))
        });
        assert_ne!(won[0], won[1], "on {name}");
        let winner = usize::from(won[1]);
        conns[0].sees(&name.to_string(), "node", &format!("node-{winner}"));
    }
}

#[test]
fn clients_on_different_names_are_never_refused() {
    race(&mut Database::new().nodes(CLIENTS), |index, conn| {
        for round in 0..200 {
            let name = format!("{index}-{}", round % 20);
            assert!(conn.tries(&name), "{name}");
            conn.run(&format!("SELECT beehive_unlock('{name}')"));
        }
    });
}

#[test]
fn eight_clients_counting_under_the_lock_lose_no_update() {
    const EACH: usize = 50;
    let db = Database::new();
    let mut conns = db.nodes(CLIENTS);
    conns[0].run("CREATE TABLE counter AS SELECT 0 AS value, 0::bigint AS token");
    race(&mut conns, |_, conn| {
        for _ in 0..EACH {
            eventually("the lock is ours", || conn.tries("counter"));
            let value = conn.int("SELECT value FROM counter");
            assert!(conn.is("SELECT token < beehive_token('counter') FROM counter"));
            conn.run(&format!(
                "UPDATE counter SET value = {value} + 1, token = beehive_token('counter');
                 SELECT beehive_unlock('counter')"
            ));
        }
    });
    conns[0].gives("SELECT value FROM counter", &(CLIENTS * EACH).to_string());
    assert_eq!(db.log(), [""; 0]);
}

/// Has node 0 hold `x` and rewrite its row over and over, while the others repeat `look`.
fn while_the_holder_renews(look: impl Fn(&mut Conn) + Sync) {
    let mut conns = Database::new().nodes(3);
    conns[0].takes("x");
    let done = AtomicBool::new(false);
    race(&mut conns, |index, conn| {
        if index > 0 {
            look(conn);
            while !done.load(Ordering::Relaxed) {
                look(conn);
            }
            return;
        }
        // Rows of changing size move from page to page, which is when a scan can miss one.
        let renewed = conn.try_rows(
            "DO $$ BEGIN FOR n IN 1..3000 LOOP
                 ASSERT beehive_try_acquire('x', description => repeat('.', n * 37 % 1500));
                 IF n % 5 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
             END LOOP; END $$",
        );
        done.store(true, Ordering::Relaxed);
        renewed.expect("every renewal succeeds");
    });
}

#[test]
fn a_hold_that_is_being_renewed_is_never_taken() {
    while_the_holder_renews(|conn| {
        conn.gives(
            "SELECT bool_or(beehive_try_acquire('x')) FROM generate_series(1, 100)",
            "f",
        );
    });
}

#[test]
fn a_hold_that_is_being_renewed_is_always_seen_once() {
    while_the_holder_renews(|conn| {
        conn.gives(
            "SELECT beehive_is_held('x', 'node-0'), (SELECT count(*) FROM beehive_status('x')),
                    (SELECT count(*) FROM beehive_held_locks)",
            "t|1|1",
        );
    });
}
