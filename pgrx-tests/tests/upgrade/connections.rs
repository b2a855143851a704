//! Connections that have used 0.2.0 go on after the update, unless they keep holds alive.

use beehive_tests::{Build, Inspect, Locks, assert_mentions};

use crate::{Site, UPDATE};

const KEEP: &str = "SELECT beehive_acquire('kept', lease => '1 h', keep_alive => true)";

fn old_connections_go_on(site: &Site) {
    let names = ["updater", "other"];
    let mut conns = names.map(|_| site.db.connect());
    let mut held = Vec::new();
    for (conn, name) in conns.iter_mut().zip(names) {
        let token = conn.takes(name);
        held.push(format!("{}|{token}", conn.text("SELECT beehive_node_id()")));
        conn.run(&format!(
            "PREPARE own AS SELECT beehive_node_id(), beehive_token('{name}'); EXECUTE own"
        ));
    }
    site.files.install(Build::Current);
    conns[0].run(UPDATE);

    let mut rival = site.db.connect();
    for ((mut conn, name), held) in conns.into_iter().zip(names).zip(held) {
        conn.gives("EXECUTE own", &held);
        let before = conn.now();
        conn.gives("SELECT beehive_heartbeat()", "{}");
        rival.sees(
            name,
            &format!("renewed_at > timestamptz '{before}' - interval '1 ms'"),
            "t",
        );
        assert!(!rival.tries(name));
    }
}

#[test]
#[ignore = "make test-upgrade"]
fn a_connection_keeps_its_node_id_and_its_heartbeats_renew_its_holds() {
    old_connections_go_on(&Site::start(Build::V0_2));
}

#[test]
#[ignore = "make test-upgrade"]
fn a_server_that_preloaded_the_old_library_needs_no_restart() {
    let mut site = Site::start_with(Build::V0_2, |server| {
        server.set("shared_preload_libraries", "beehive")
    });
    old_connections_go_on(&site);
    site.server.restart();
    site.db.connect().takes("after the restart");
}

/// 0.2.0's library makes the server forget the values of the settings that it lacks.
#[test]
#[ignore = "make test-upgrade"]
fn a_new_setting_has_its_configured_value_in_a_connection_that_has_used_the_old_library() {
    let site = Site::start_with(Build::V0_2, |server| {
        server.set("beehive.history_rows", "7")
    });
    let mut conn = site.db.connect();
    conn.takes("x");
    site.files.install(Build::Current);
    conn.run(UPDATE);
    conn.run("SET beehive.history_min_duration = 0; SELECT beehive_unlock('x')");
    conn.gives("SHOW beehive.history_rows", "7");
    conn.gives("SELECT name FROM beehive_history", "x");
}

/// The name without a version leads to the new library, which then defines the settings for both.
#[test]
#[ignore = "make test-upgrade"]
fn a_database_that_is_not_yet_updated_works_with_the_new_library_preloaded() {
    let mut site = Site::start_with(Build::V0_2, |server| {
        server.set("shared_preload_libraries", "beehive")
    });
    site.files.install(Build::Current);
    site.server.restart();
    site.db
        .connect()
        .gives("SHOW beehive.failover_quiet", "auto");
    old_connections_go_on(&site);
}

#[test]
#[ignore = "make test-upgrade"]
fn a_connection_with_a_keep_alive_hold_is_closed_and_the_hold_lasts_one_more_lease() {
    let mut site = Site::start(Build::V0_2);
    let (mut keeper, mut former) = (site.db.node("keeper"), site.db.node("former"));
    let mut elsewhere = site.server.create_database("elsewhere").connect();
    former.run(&format!("{KEEP}; SELECT beehive_unlock('kept')"));
    let token = keeper.int(KEEP);
    elsewhere.run(KEEP);
    site.update();

    former.wait_for_exit(keeper.pid());
    assert!(keeper.try_rows("SELECT").is_err());
    assert!(elsewhere.is("SELECT beehive_is_held('kept')"));
    assert!(!former.tries("kept"));
    let has_a_lease = "token, pid, expires_at - now() BETWEEN '59 min' AND '61 min'";
    former.sees("kept", has_a_lease, &format!("{token}|NULL|t"));
    assert_eq!(site.db.node("keeper").int(KEEP), token);
}

#[test]
#[ignore = "make test-upgrade"]
fn a_connection_with_a_keep_alive_hold_cannot_run_the_update() {
    let site = Site::start(Build::V0_2);
    let (mut admin, mut other) = (site.db.node("admin"), site.db.node("other"));
    admin.run(KEEP);
    other.run("SELECT beehive_acquire('y', keep_alive => true)");
    site.files.install(Build::Current);
    assert_mentions(admin.fails(UPDATE, "0A000").hint(), &["another connection"]);
    assert!(other.is("SELECT beehive_is_held('y')"));
    admin.run("SELECT beehive_unlock('kept')");
    admin.run(UPDATE);
}

#[test]
#[ignore = "make test-upgrade"]
fn settings_rule_on_old_and_new_connections_alike() {
    let mut site = Site::start_with(Build::V0_2, |server| {
        server.set("beehive.default_lease", "7 min")
    });
    let mut old = site.db.node("a");
    old.takes("before");
    site.update();
    let mut loaded = site.db.connect();
    loaded.run("LOAD 'beehive'; SET beehive.node_id = a");

    for (mut conn, name) in [(old, "x"), (site.db.node("a"), "y"), (loaded, "z")] {
        conn.takes(name);
        conn.sees(name, "node, lease", "a|00:07:00");
        conn.run("SET beehive.node_id = b; SET beehive.default_lease = '9 min'");
        conn.run(&format!("SELECT beehive_unlock('{name}', 'a')"));
        conn.takes(name);
        conn.sees(name, "node, lease", "b|00:09:00");
        conn.run("RESET beehive.node_id; SET beehive.require_node = on");
        conn.fails("SELECT beehive_try_acquire('anonymous')", "22023");
    }
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_that_is_rolled_back_leaves_the_old_version_at_work() {
    let site = Site::start(Build::V0_2);
    let (mut holder, mut admin) = (site.db.node("holder"), site.db.node("admin"));
    holder.takes("x");
    site.files.install(Build::Current);
    admin.run(&format!("BEGIN; {UPDATE}; ROLLBACK"));

    assert!(!admin.tries("x"));
    admin.takes("y");
    assert!(!holder.tries("y"));
    admin.run(UPDATE);
    assert_eq!(
        [admin.holders("x"), admin.holders("y")],
        ["holder", "admin"]
    );
}
