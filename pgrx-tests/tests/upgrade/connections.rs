//! Connections that have used 0.1.0 go on after the update.

use beehive_tests::{Build, Conn, Inspect, Locks, OldLibrary, enqueue};

use crate::{Site, UPDATE, kept_and_replaced};

/// Takes a lock that only the life of the connection keeps.
fn keep(conn: &mut Conn, name: &str) -> i64 {
    conn.int(&format!(
        "SELECT beehive_acquire('{name}', lease => '1 ms', keep_alive => true)"
    ))
}

fn old_connections_keep_their_ids_and_holds(site: &Site, old_library: OldLibrary) {
    // The first runs the update, the second calls again after it, and the third never does.
    let names = ["updater", "active", "idle"];
    let mut conns = names.map(|_| site.db.connect());
    let mut held = Vec::new();
    for (conn, name) in conns.iter_mut().zip(names) {
        let token = keep(conn, name);
        held.push((conn.text("SELECT beehive_node_id()"), token));
    }
    let prepared = "SELECT beehive_acquire('new', wait => '0') > 0";
    conns[1].run(&format!("PREPARE take AS {prepared}; EXECUTE take"));
    site.files.upgrade(old_library);
    conns[0].run(UPDATE);

    for index in 0..2 {
        let (node, token) = &held[index];
        conns[index].gives(
            &format!(
                "SELECT beehive_node_id(), beehive_token('{}')",
                names[index]
            ),
            &format!("{node}|{token}"),
        );
    }
    assert!(conns[1].is("EXECUTE take"));
    keep(&mut conns[1], "after");

    let mut rival = site.db.connect();
    let rival_node = rival.text("SELECT beehive_node_id()");
    assert!(held.iter().all(|(node, _)| *node != rival_node));
    rival.outlast("20 ms");
    assert!(!rival.tries("after"));
    for (conn, name) in conns.into_iter().zip(names) {
        assert!(!rival.tries(name), "{name}");
        rival.sees(name, "state, pid", &format!("held|{}", conn.pid()));
        let take = format!("SELECT beehive_acquire('{name}') > 0");
        let waiter = enqueue(&site.db, "waiter", &take);
        drop(conn);
        assert_eq!(waiter.text(), "t");
    }
    assert!(rival.tries("after"));
}

#[test]
#[ignore = "make test-upgrade"]
fn a_connection_keeps_its_node_id_and_its_keep_alive_holds() {
    kept_and_replaced(|old_library| {
        old_connections_keep_their_ids_and_holds(&Site::start(Build::Released), old_library);
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn a_server_that_preloaded_the_old_library_needs_no_restart() {
    kept_and_replaced(|old_library| {
        let mut site = Site::start_with(Build::Released, |server| {
            server.set("shared_preload_libraries", "beehive")
        });
        old_connections_keep_their_ids_and_holds(&site, old_library);
        site.server.restart();
        site.db.connect().takes("after the restart");
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn a_hold_whose_connection_had_ended_stays_free() {
    let site = Site::start(Build::Released);
    let mut keeper = site.db.connect();
    keeper.run("SELECT beehive_acquire('x', lease => '1 h', keep_alive => true)");
    let pid = keeper.pid();
    drop(keeper);
    site.db.connect().wait_for_exit(pid);
    site.update(OldLibrary::Kept);
    site.db.connect().takes("x");
}

#[test]
#[ignore = "make test-upgrade"]
fn settings_rule_on_old_and_new_connections_alike() {
    kept_and_replaced(|old_library| {
        let site = Site::start_with(Build::Released, |server| {
            server.set("beehive.default_lease", "7 min")
        });
        let mut old = site.db.node("a");
        old.takes("before");
        site.update(old_library);
        // While the old library is kept, it is the one that this loads.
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
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_that_is_rolled_back_leaves_the_old_version_at_work() {
    let site = Site::start(Build::Released);
    let (mut holder, mut admin) = (site.db.node("holder"), site.db.node("admin"));
    keep(&mut holder, "x");
    site.files.upgrade(OldLibrary::Kept);
    admin.run(&format!("BEGIN; {UPDATE}; ROLLBACK"));

    assert!(!admin.tries("x"));
    keep(&mut admin, "y");
    assert!(!holder.tries("y"));
    admin.run(UPDATE);
    assert_eq!(
        [admin.holders("x"), admin.holders("y")],
        ["holder", "admin"]
    );
}

/// The manual has this command before `ALTER SYSTEM`. While the old library is kept, it names that one.
#[test]
#[ignore = "make test-upgrade"]
fn load_works_on_a_connection_that_has_used_the_new_library() {
    kept_and_replaced(|old_library| {
        let site = Site::start(Build::Released);
        site.update(old_library);
        let mut conn = site.db.node("a");
        conn.takes("x");
        conn.run("LOAD 'beehive'; SET beehive.node_id = b");
        conn.takes("y");
        assert_eq!([conn.holders("x"), conn.holders("y")], ["a", "b"]);
    });
}
