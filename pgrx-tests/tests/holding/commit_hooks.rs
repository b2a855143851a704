//! Another extension's commit hook that runs after beehive's.

use beehive_tests::{Conn, Database, Inspect, Locks, Server, literal, start};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcommit_hook.so"));

/// Node `a`, which holds `x`. The server calls the hook that was registered last first.
fn holder_with_hook() -> (Server, Database, Conn) {
    let (server, db) = start(Server::builder().set("wal_writer_delay", "10 s"));
    server.sandbox().write("hook.so", LIBRARY);
    let mut a = db.node("a");
    a.run(&format!(
        "LOAD '{}/hook.so'",
        server.sandbox().dir().display()
    ));
    a.run("CREATE TABLE written ()");
    a.takes("x");
    (server, db, a)
}

fn renewal_with_hook(sql: &str) -> String {
    format!(
        "SET LOCAL hook.sql = {}; SELECT beehive_renew('x')",
        literal(sql)
    )
}

#[test]
fn a_hook_that_fails_undoes_a_renewal() {
    let (_server, _db, mut a) = holder_with_hook();
    let before = a.status("x", "renewed_at");
    a.fails(&renewal_with_hook("SELECT 1 / 0"), "22012");
    assert_eq!(a.status("x", "renewed_at"), before);
    a.run(&renewal_with_hook("SELECT"));
    assert_ne!(a.status("x", "renewed_at"), before);
}

#[test]
fn what_a_hook_writes_beside_a_renewal_survives_a_crash() {
    let (mut server, db, mut a) = holder_with_hook();
    for _ in 0..5 {
        a.run(&renewal_with_hook("INSERT INTO written DEFAULT VALUES"));
    }
    server.kill();
    server.start();
    db.connect().gives("SELECT count(*) FROM written", "5");
}

#[test]
fn a_hook_cannot_take_a_lock_once_beehive_has_prepared_the_commit() {
    let (_server, _db, mut a) = holder_with_hook();
    a.fails(
        &renewal_with_hook("SELECT beehive_try_acquire('y')"),
        "25000",
    );
}
