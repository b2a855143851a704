//! From a hand-written table of leases.

use beehive_tests::{Database, Inspect, Locks, Psql};

use super::blocks;

const OWNERS: &str = "SELECT owner FROM leases";

/// The page's two transactions. The first prints whether it has both locks.
fn release_2() -> (String, &'static str) {
    let [take, give_up] = blocks("Moving from a table", "sql");
    (format!("{take}\\echo :has_both"), give_up)
}

/// Release 1's statement for the node `old`, which is the one inside the page's `WITH`.
fn release_1() -> String {
    let (take, _) = release_2();
    let upsert = take.lines().filter(|line| line.starts_with("    "));
    let upsert = upsert.take_while(|line| !line.contains("COMMIT"));
    Vec::from_iter(upsert)
        .join("\n")
        .replace(":'node'", "'old'")
}

fn database() -> Database {
    let db = Database::new();
    (db.connect())
        .run("CREATE TABLE leases (name text PRIMARY KEY, owner text, expires_at timestamptz)");
    db
}

#[test]
fn release_2_excludes_every_release_and_renews_both_locks() {
    let (db, (take, give_up)) = (database(), release_2());
    let (mut both, mut other) = (Psql::node(&db, "both"), db.node("new"));
    assert_eq!(both.run(&take), "t");
    other.gives(&release_1(), "");
    assert_eq!(Psql::node(&db, "second").run(&take), "f");
    assert!(!other.tries("billing"));

    let expiries =
        "SELECT leases.expires_at, hold.expires_at FROM leases, beehive_status(name) AS hold";
    let before = other.text(expiries).replace('|', "', '");
    assert_eq!(both.run(&take), "t");
    let renewed = format!(
        "SELECT new.a > old.a::timestamptz AND new.b > old.b::timestamptz
         FROM ({expiries}) AS new (a, b), (VALUES ('{before}')) AS old (a, b)"
    );
    assert!(other.is(&renewed));

    both.run(give_up);
    other.gives(&release_1(), "billing");
    assert!(other.tries("billing"));
}

#[test]
fn release_2_keeps_neither_lock_when_one_is_refused() {
    let (db, (take, give_up)) = (database(), release_2());
    let (mut both, mut other) = (Psql::node(&db, "both"), db.node("new"));
    other.gives(&release_1(), "billing");
    assert_eq!(both.run(&take), "f");
    assert_eq!(other.holders("billing"), "");
    both.run(give_up);
    other.gives(OWNERS, "old");

    other.run("UPDATE leases SET expires_at = '-infinity'");
    other.takes("billing");
    assert_eq!(both.run(&take), "f");
    other.gives(OWNERS, "old");

    other.run("SELECT beehive_unlock('billing')");
    assert_eq!(both.run(&take), "t");
}
