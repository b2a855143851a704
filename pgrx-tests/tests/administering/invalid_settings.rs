//! PostgreSQL accepts any value for a `beehive.*` setting until the library is loaded, and then
//! drops a bad or forbidden one with a mere warning. The connection must not run on the default.

use beehive_tests::{
    APP, Conn, Database, Locks, POSTGRES, Replication, Server, assert_hinted, assert_mentions,
    for_each, start,
};

use crate::maintenance::assert_calls_go_on;

const CONNECTION: &[&str] = &["connection", "pgoptions"];
const CONFIGURATION_FILE: &[&str] = &["postgresql.conf", "configuration"];

/// A new role with the level `user`.
fn new_user(db: &Database) -> String {
    let role = db.create_role("app");
    db.connect().run(&format!("SELECT beehive_grant('{role}')"));
    role
}

/// Connects as a client does that has `-c assignment` in PGOPTIONS.
fn connect_with(db: &Database, role: &str, assignment: &str) -> Conn {
    let mut config = db.config(role);
    config.options(&format!("-c {assignment}"));
    Conn::open(config).unwrap()
}

/// Checks that every call is refused, naming the setting, its source by one of these words, and a cure.
#[track_caller]
fn assert_refused(conn: &mut Conn, assignment: &str, source: &[&str]) {
    let (setting, _) = assignment.split_once('=').unwrap();
    for call in [
        "SELECT beehive_try_acquire('x', 'a')",
        "SELECT beehive_try_acquire('x', 'a')",
        "RESET ALL; SELECT beehive_renew('x', 'a')",
        "SELECT beehive_heartbeat('a')",
        "SELECT beehive_is_held('x', 'a')",
        "SELECT beehive_guard('x', 'a')",
        "CALL beehive_lock('x', 'a')",
    ] {
        let error = conn.fails(call, "F0000");
        let text = error.to_string().to_lowercase();
        assert_mentions(text.as_str(), &[setting]);
        assert!(source.iter().any(|word| text.contains(word)), "{text}");
        assert_hinted(&error);
    }
}

#[test]
fn a_value_that_a_connection_may_not_give_refuses_its_calls() {
    let db = Database::new();
    let user = new_user(&db);
    let cases = [
        (user.as_str(), "beehive.failover_quiet=60s"),
        (&user, "beehive.restart_grace=60s"),
        (&user, "beehive.retention=1d"),
        (&user, "beehive.evict_stalled=off"),
        (&user, "beehive.default_lease=soon"),
        (&user, "beehive.require_node=maybe"),
        (POSTGRES, "beehive.failover_quiet=60s"),
        (POSTGRES, "beehive.retention=-1d"),
    ];
    for_each(&cases, |(role, assignment)| {
        let mut conn = connect_with(&db, role, assignment);
        assert_refused(&mut conn, assignment, CONNECTION);
    });
    assert_calls_go_on(&db);
}

#[test]
fn a_dropped_value_of_a_database_or_a_role_refuses_calls_until_it_is_reset() {
    let db = Database::new();
    let user = new_user(&db);
    let database = format!("DATABASE {}", db.name());
    let (role, both) = (format!("ROLE {user}"), format!("ROLE {user} IN {database}"));
    let cases = [(&database, "database"), (&role, "role"), (&both, "role")];
    for_each(&cases, |(target, source)| {
        for assignment in ["beehive.failover_quiet='60s'", "beehive.retention='soon'"] {
            // A connection that has loaded the library would refuse the ALTER itself.
            let mut admin = db.connect();
            admin.run(&format!("ALTER {target} SET {assignment}"));
            let mut conn = db.connect_as(&user);
            admin.run(&format!("ALTER {target} RESET ALL"));
            assert_refused(&mut conn, assignment, &[source]);
            assert!(
                db.connect_as(&user)
                    .is("SELECT beehive_try_acquire('y', 'a')")
            );
        }
    });
}

/// Starts a server with this line in postgresql.conf, and checks that it refuses calls.
fn assert_file_refused(assignment: &str, preloaded: &str) {
    let (mut server, db) = start(Server::builder().set("shared_preload_libraries", preloaded));
    let (setting, value) = assignment.split_once('=').unwrap();
    server.configure(setting, value);
    server.restart();
    assert_refused(&mut db.connect(), assignment, CONFIGURATION_FILE);
}

#[test]
fn a_bad_value_in_the_configuration_file_refuses_calls() {
    assert_file_refused("beehive.failover_quiet=one minute", "");
}

#[test]
fn a_bad_value_in_the_configuration_file_refuses_calls_to_a_preloaded_library() {
    assert_file_refused("beehive.failover_quiet=one minute", "beehive");
}

#[test]
fn values_that_may_be_given_apply() {
    let db = Database::new();
    let user = new_user(&db);
    (db.connect()).run(&format!(
        "ALTER ROLE {user} SET beehive.retention = '2 days'"
    ));
    let mut conn = connect_with(&db, &user, "beehive.default_lease=90s");
    conn.takes("x");
    conn.sees("x", "lease", "00:01:30");
    conn.gives("SHOW beehive.retention", "2 days");
}

#[test]
fn no_route_to_the_setting_gets_a_role_past_the_quiet_after_a_promotion() {
    let (primary, old) = start(Server::builder().set("beehive.failover_quiet", "1 hour"));
    let user = new_user(&old);
    let standby = primary.standby(Replication::Asynchronous);
    standby.promote();
    let new = standby.database(APP);

    let mut conn = new.connect_as(&user);
    conn.run("SET beehive.failover_quiet = '0'");
    assert!(!conn.tries("x"));
    conn.gives("SHOW beehive.failover_quiet", "1 hour");

    let mut conn = connect_with(&new, &user, "beehive.failover_quiet=1h");
    conn.fails("SELECT beehive_try_acquire('x')", "F0000");
}
