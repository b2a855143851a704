//! A hold belongs to the role that took it, whatever node another role claims to be.

use beehive_tests::{Conn, Database, Locks, assert_mentions, connect_with, role_with};

/// Two users that both call themselves node `a`. The first holds `x`.
fn namesakes(db: &Database) -> (Conn, Conn) {
    let mut holder = connect_with(db, "holder", "user", "a");
    holder.takes("x");
    (holder, connect_with(db, "namesake", "user", "a"))
}

#[test]
fn another_role_under_the_same_node_is_refused_and_is_not_the_holder() {
    let (mut holder, mut namesake) = namesakes(&Database::new());
    let before = holder.all_locks();
    namesake.gives(
        "SELECT beehive_try_acquire('x'), beehive_is_held('x'), beehive_token('x'),
                beehive_acquire('x', wait => '0', if_held => 'replace'),
                beehive_acquire_all('{x}', wait => '0'),
                (SELECT count(*) FROM beehive_acquire_any('{x}'))",
        "f|f|NULL|NULL|f|0",
    );
    assert_eq!(holder.all_locks(), before);
}

#[test]
fn another_role_cannot_renew_guard_or_give_up_the_hold() {
    let (mut holder, mut namesake) = namesakes(&Database::new());
    holder.run("SELECT beehive_job_start('job')");
    let (before, role) = (holder.all_locks(), holder.text("SELECT current_user"));
    for call in [
        "renew('x')",
        "unlock('x')",
        "release('x')",
        "guard('x')",
        "job_finish('job')",
    ] {
        let error = namesake.fails(&format!("SELECT beehive_{call}"), "42501");
        assert_mentions(error.to_string().as_str(), &["SET ROLE", &role]);
    }
    namesake.fails("SELECT beehive_heartbeat()", "42501");
    assert_eq!(holder.all_locks(), before);
}

#[test]
fn another_role_cannot_cancel_or_take_up_a_request() {
    let db = Database::new();
    let (mut holder, mut namesake) = namesakes(&db);
    holder.run("SELECT beehive_request('queued')");
    namesake.fails("SELECT beehive_unlock('queued')", "42501");
    namesake.fails("SELECT beehive_await('queued')", "42501");
    assert!(!namesake.tries("queued"));
    assert!(holder.is("SELECT beehive_await('queued') > 0"));
}

#[test]
fn a_heartbeat_renews_only_its_own_roles_holds() {
    let (mut holder, mut namesake) = namesakes(&Database::new());
    let expiry = holder.text("SELECT expires_at FROM beehive_status('x')");
    namesake.takes("y");
    namesake.gives("SELECT beehive_heartbeat() FROM pg_sleep(0.01)", "{}");
    holder.sees("x", "expires_at", &expiry);
    holder.sees("y", "renewed_at > acquired_at", "t");
}

#[test]
fn another_role_takes_an_expired_hold_over_rather_than_renewing_it() {
    let (mut holder, mut namesake) = namesakes(&Database::new());
    let lost = holder.takes_and_outlives("y");
    assert!(namesake.takes("y") > lost);
    holder.gives("SELECT beehive_heartbeat(), beehive_is_held('y')", "{y}|f");
}

#[test]
fn only_an_admin_releases_another_roles_node() {
    let db = Database::new();
    let (mut holder, mut namesake) = namesakes(&db);
    namesake.fails("SELECT beehive_release_node()", "42501");
    assert!(holder.is("SELECT beehive_is_held('x')"));
    let mut admin = connect_with(&db, "admin", "admin", "console");
    admin.gives("SELECT beehive_release_node('a')", "1");
    assert!(!holder.is("SELECT beehive_is_held('x')"));
}

#[test]
fn not_even_a_superuser_is_the_holder() {
    let db = Database::new();
    namesakes(&db);
    let mut postgres = db.node("a");
    assert!(!postgres.tries("x"));
    postgres.fails("SELECT beehive_renew('x')", "42501");
}

#[test]
fn rotating_logins_share_their_holds_through_set_role() {
    let db = Database::new();
    let service = role_with(&db, "service", "user");
    let [mut old, mut new] = ["old", "new"].map(|stem| {
        let login = db.create_role(stem);
        db.connect().run(&format!("GRANT {service} TO {login}"));
        db.connect_as(&login)
    });
    old.run(&format!(
        "SET ROLE {service}; SELECT beehive_try_acquire('x', 'a')"
    ));
    new.fails("SELECT beehive_renew('x', 'a')", "42501");
    new.run(&format!(
        "SET ROLE {service}; SELECT beehive_renew('x', 'a')"
    ));
    new.sees("x", "role", &service);
}
