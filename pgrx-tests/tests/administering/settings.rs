//! The settings: their defaults, their values and who may set them.

use beehive_tests::{Conn, Database, Locks, Server, connect_with};

use crate::support::new_owner;

/// A superuser's connection that has loaded the library, and so knows the settings.
fn loaded(db: &Database) -> Conn {
    let mut conn = db.connect();
    conn.run("SELECT beehive_node_id()");
    conn
}

#[test]
fn each_has_its_default_and_its_context() {
    let mut conn = loaded(&Database::new());
    conn.gives(
        "SELECT name, context FROM pg_settings WHERE name LIKE 'beehive.%' ORDER BY name",
        "beehive.default_lease|user\nbeehive.evict_stalled|superuser\n\
         beehive.failover_quiet|sighup\nbeehive.history_min_duration|superuser\n\
         beehive.history_rows|superuser\nbeehive.node_id|user\nbeehive.require_node|user\n\
         beehive.restart_grace|sighup\nbeehive.retention|superuser",
    );
    for (name, kind, default) in [
        ("node_id", "text", ""),
        ("default_lease", "interval", "5 min"),
        ("require_node", "boolean", "off"),
        ("retention", "interval", "30 days"),
        ("history_min_duration", "interval", "1 s"),
        ("history_rows", "integer", "1000000"),
        ("evict_stalled", "boolean", "on"),
        ("restart_grace", "interval", "10 min"),
        ("failover_quiet", "text", "auto"),
    ] {
        let sql = format!("SELECT current_setting('beehive.{name}')::{kind} = '{default}'");
        conn.gives(&sql, "t");
    }
}

#[test]
fn a_user_sets_only_its_own() {
    let mut user = connect_with(&Database::new(), "app", "admin", "a");
    user.takes("x");
    user.run("SET beehive.default_lease = '1 min'; SET beehive.require_node = on");
    user.fails("SET beehive.retention = '1 s'", "42501");
    user.fails("SET beehive.evict_stalled = off", "42501");
}

#[test]
fn not_even_a_superuser_sets_the_servers_in_a_session() {
    let mut conn = loaded(&Database::new());
    conn.fails("SET beehive.restart_grace = '0'", "55P02");
    conn.fails("SET beehive.failover_quiet = '1 min'", "55P02");
}

#[test]
fn setting_one_before_the_library_is_loaded_gets_round_nothing() {
    let db = Database::new();
    let mut owner = db.connect_as(&new_owner(&db, "owner"));
    owner.run(
        "SET beehive.retention = '1 ms'; SET beehive.evict_stalled = off;
         SET beehive.restart_grace = '0'",
    );
    owner.takes("x");
    owner.gives(
        "SELECT current_setting('beehive.retention')::interval,
                current_setting('beehive.evict_stalled'),
                current_setting('beehive.restart_grace')::interval",
        "30 days|on|00:10:00",
    );
}

#[test]
fn a_misspelt_setting_is_an_error() {
    loaded(&Database::new()).fails("SET beehive.nodeid = 'web-1'", "42602");
}

#[test]
fn a_bad_duration_is_refused_and_the_old_one_stays() {
    let mut conn = loaded(&Database::new());
    conn.run("SET beehive.default_lease = '90 s'");
    for value in ["soon", "", "-1 s", "101 years", "infinity", "1e30 days"] {
        conn.fails(&format!("SET beehive.default_lease = '{value}'"), "22023");
        conn.fails(&format!("SET beehive.retention = '{value}'"), "22023");
    }
    conn.fails("SET beehive.default_lease = '0'", "22023");
    conn.takes("x");
    conn.sees("x", "lease", "00:01:30");
}

#[test]
fn the_default_lease_takes_postgresqls_units_and_follows_the_transaction() {
    let mut conn = loaded(&Database::new());
    for (value, seconds) in [
        ("90", 90),
        ("60000ms", 60),
        ("2min", 120),
        ("1h", 3600),
        ("1d", 86_400),
        ("1 hour 30 minutes", 5400),
    ] {
        conn.run(&format!(
            "BEGIN; SET LOCAL beehive.default_lease = '{value}'"
        ));
        conn.takes("x");
        conn.sees("x", "extract(epoch FROM lease)::int", &seconds.to_string());
        conn.run("ROLLBACK");
    }
    conn.takes("x");
    conn.sees("x", "lease", "00:05:00");
}

#[test]
fn a_roles_own_settings_apply_from_its_first_call() {
    let db = Database::new();
    let role = new_owner(&db, "app");
    db.connect().run(&format!(
        "ALTER ROLE {role} SET beehive.node_id = 'billing';
         ALTER ROLE {role} SET beehive.default_lease = '1 hour'"
    ));
    let mut app = db.connect_as(&role);
    app.takes("x");
    app.sees("x", "node, lease", "billing|01:00:00");
}

#[test]
fn a_preloaded_library_works_and_follows_a_reload() {
    let server = Server::builder()
        .set("shared_preload_libraries", "beehive")
        .set("beehive.default_lease", "1 hour")
        .start();
    let mut conn = server.create_database("settings").connect();
    conn.takes("x");
    conn.run("ALTER SYSTEM SET beehive.default_lease = '2 hours'");
    server.reload();
    conn.wait_until("SELECT current_setting('beehive.default_lease') = '2 hours'");
    conn.takes("y");
    conn.gives(
        "SELECT lease FROM beehive_locks ORDER BY name",
        "01:00:00\n02:00:00",
    );
}
