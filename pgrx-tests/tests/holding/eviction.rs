//! How long a transaction may wait for its client is never chosen by someone else's lease.

use beehive_tests::{Conn, Database, Inspect, Locks, for_each, user};

const ADMINISTRATORS_CALLS: &[&str] = &[
    "SELECT beehive_force_unlock('x')",
    "SELECT beehive_release_node('a')",
];

fn permit(node: &str, lease: &str) -> String {
    format!(
        "SELECT beehive_acquire('x', '{node}', '{lease}', permits => 3, wait => '0') IS NOT NULL"
    )
}

/// Checks that a contender with short leases of its own gets nowhere, and that `open` can commit.
#[track_caller]
fn assert_left_alone(db: &Database, open: &mut Conn) {
    let mut contender = db.node("contender");
    contender.run("SET beehive.default_lease = '1 ms'");
    contender.outlast("300 ms");
    assert!(!contender.is(&permit("contender", "1 ms")));
    assert!(!contender.tries("x"));
    open.run("COMMIT");
}

#[test]
fn the_taker_of_an_expired_permit_has_its_own_lease_after_another_permit_changes_hands() {
    let db = Database::new();
    let (mut others, mut app) = (db.connect(), db.connect());
    for (node, lease) in [
        ("stays", "1 hour"),
        ("leaves", "1 hour"),
        ("expires", "100 ms"),
    ] {
        assert!(others.is(&permit(node, lease)));
    }
    others.wait_until("SELECT NOT beehive_is_held('x', 'expires')");
    assert!(app.is(&format!("BEGIN; {}", permit("app", "1 hour"))));
    others.run("SELECT beehive_unlock('x', 'leaves')");
    // Until `app` commits, both its hold and the expired one count.
    others.run("SELECT beehive_acquire('x', 'arrives', '1 hour', permits => 4)");
    assert_left_alone(&db, &mut app);
    assert_eq!(others.holders("x"), "app arrives stays");
}

#[test]
fn an_administrators_open_transaction_outlasts_the_short_lease_of_the_hold_that_it_ends() {
    for_each(ADMINISTRATORS_CALLS, |call| {
        let db = Database::new();
        // Under the holder's own role, a call that names its node is that holder's.
        user(&db, "app", "a").run("SELECT beehive_acquire('x', lease => '100 ms')");
        let mut admin = db.node("admin");
        admin.gives(&format!("BEGIN; {call}"), "1");
        assert_left_alone(&db, &mut admin);
    });
}

#[test]
fn an_administrators_open_force_unlock_is_allowed_only_its_default_lease() {
    let db = Database::new();
    db.node("a")
        .run("SELECT beehive_acquire('x', lease => '1 hour')");
    let (mut admin, mut b) = (db.node("admin"), db.node("b"));
    admin.run("SET beehive.default_lease = '100 ms'");
    admin.run("BEGIN; SELECT beehive_force_unlock('x')");
    b.wait_until(
        "SELECT beehive_try_acquire('x');
         SELECT EXISTS (SELECT FROM beehive_events WHERE event = 'eviction')",
    );
    assert!(admin.try_rows("COMMIT").is_err());
    assert_eq!(b.holders("x"), "a");
}

#[test]
fn a_transaction_that_only_deletes_has_its_own_default_lease() {
    const CLAIM: &str = "SELECT name FROM beehive_job_claim('j', '* * * * * *', lease => '1 ms')";
    let deletions = [
        ("SELECT beehive_job_forget('j')", CLAIM),
        (
            "SELECT beehive_reset(current_database())",
            "SELECT beehive_try_acquire('x')",
        ),
        (
            "DELETE FROM beehive_private.entries",
            "SELECT beehive_try_acquire('x')",
        ),
    ];
    for_each(&deletions, |(deletion, contest)| {
        let db = Database::new();
        let (mut admin, mut contender) = (db.connect(), user(&db, "app", "contender"));
        admin.run(&format!(
            "SELECT beehive_job_finish(name) FROM ({CLAIM}) AS claim"
        ));
        admin.takes_and_outlives("x");
        admin.run(&format!("BEGIN; {deletion}"));
        contender.run("SET beehive.default_lease = '1 ms'");
        contender.outlast("1.1 s");
        contender.run(contest);
        admin.run("COMMIT");
    });
}
