//! One at a time: a leader, and migrations.

use beehive_tests::{Database, Inspect, Psql, together};

use super::page;

fn candidate(db: &Database, node: &str) -> Psql {
    Psql::node(db, node).with("address", &format!("{node}:8080"))
}

#[test]
fn one_candidate_leads_and_followers_learn_of_each_change() {
    let [campaign, follow, resign] = page::leader();
    let db = Database::new();
    let (mut a, mut b) = (candidate(&db, "a"), candidate(&db, "b"));
    let mut follower = Psql::start(&db).with("version", "");
    let mut observer = db.connect();
    observer.run("SELECT beehive_try_acquire('leaderboard', 'other')");
    assert_eq!(follower.run(follow), "");
    follower.block(&db, follow);

    assert_eq!([a.run(campaign), b.run(campaign)], ["t", "f"]);
    let token = observer.status("leader", "token");
    assert_eq!(follower.reply(), format!("{token}|a:8080"));

    follower.block(&db, follow);
    observer.run("CREATE TABLE orders (id bigint)");
    observer.run("CREATE INDEX CONCURRENTLY ON orders (id)");
    let expiry = observer.status("leader", "expires_at");
    assert_eq!(a.run(campaign), "t");
    let is_renewed = format!("expires_at > '{expiry}'");
    assert_eq!(observer.status("leader", &is_renewed), "t");
    let mut a = a.with("address", "a:9090");
    assert_eq!(a.run(campaign), "t");
    assert_eq!(follower.reply(), format!("{token}|a:9090"));

    follower.block(&db, follow);
    assert_eq!(a.run(resign), "t");
    assert_eq!(follower.reply(), "", "no row while nobody leads");
    assert_eq!([b.run(campaign), a.run(campaign)], ["t", "f"]);
    assert!(follower.run(follow).ends_with("|b:8080"));
}

#[test]
fn instances_that_start_together_migrate_in_turn() {
    let [migrate] = page::migrations();
    let db = Database::new();
    together(4, |_| Psql::start(&db).run(migrate));
    let mut observer = db.connect();
    assert!(
        observer
            .is("SELECT indisvalid FROM pg_index WHERE indexrelid = 'orders_customer'::regclass")
    );
    assert_eq!(observer.status("migrations", "state"), "free");
}

#[test]
fn an_instance_that_dies_while_migrating_frees_the_lock() {
    let [migrate] = page::migrations();
    let db = Database::new();
    let (mut first, mut second) = (Psql::start(&db), Psql::start(&db));
    first.run(migrate.lines().next().unwrap());
    second.block(&db, migrate);
    drop(first);
    second.reply();
    assert_eq!(db.connect().int("SELECT count(*) FROM orders"), 0);
}
