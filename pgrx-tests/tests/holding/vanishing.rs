//! Clients that vanish without closing their sockets, and backends whose pid is used again.

use std::fs;

use beehive_tests::{Conn, Inspect, enqueue, eventually_some};

use crate::TRY;
use crate::namespaces::isolated;

const LOOPBACK: &str = "127.0.0.1";
const KEEP: &str = "SELECT beehive_acquire('x', lease => '2 s', keep_alive => true)";
const ACQUIRE: &str = "SELECT beehive_acquire('x') IS NOT NULL";

fn client_port(conn: &mut Conn) -> u16 {
    let port = conn.int("SELECT inet_client_port()");
    port.try_into().expect("a port")
}

/// Left to the kernel's defaults, this would take over two hours.
#[test]
fn an_idle_client_that_vanishes_loses_its_hold_and_one_that_answers_does_not() {
    isolated(|server, network| {
        let db = server.create_database("app");
        let (mut a, mut well) = (db.node("a"), db.node("well"));
        well.run(&KEEP.replace("'x'", "'y'"));
        a.run(KEEP);
        let b = enqueue(&db, "b", ACQUIRE);
        network.cut_off(LOOPBACK, client_port(&mut a));
        assert_eq!(b.text(), "t");
        assert_eq!(well.holders("y"), "well");
    });
}

/// Keepalive probes are not sent while data is unacknowledged, and retransmission goes on for a
/// quarter of an hour.
#[test]
fn a_client_that_vanishes_before_a_reply_loses_its_hold() {
    isolated(|server, network| {
        let db = server.create_database("app");
        let (mut a, mut gate) = (db.node("a"), db.connect());
        a.run(KEEP);
        gate.run("SELECT pg_advisory_lock(1)");
        let port = client_port(&mut a);
        let _never_answered = a.block("SELECT pg_advisory_lock(1)");
        network.cut_off(LOOPBACK, port);
        gate.run("SELECT pg_advisory_unlock(1)");
        assert_eq!(enqueue(&db, "b", ACQUIRE).text(), "t");
    });
}

#[test]
fn a_vanished_client_is_noticed_although_its_settings_were_reset() {
    isolated(|server, network| {
        let db = server.create_database("app");
        let mut a = db.node("a");
        a.run(KEEP);
        a.run("RESET ALL");
        network.cut_off(LOOPBACK, client_port(&mut a));
        assert_eq!(db.node("b").spawn(ACQUIRE).text(), "t");
    });
}

#[test]
fn a_new_backend_with_the_pid_of_a_dead_one_does_not_keep_its_hold() {
    isolated(|server, _| {
        let db = server.create_database("app");
        let (mut b, mut a) = (db.node("b"), db.node("a"));
        a.run("SELECT beehive_acquire('x', lease => '1 hour', keep_alive => true)");
        let pid = a.pid();
        drop(a);
        b.wait_for_exit(pid);

        let mut heir = eventually_some("the pid is used again", || {
            fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).expect("ns_last_pid");
            Some(db.node("heir")).filter(|conn| conn.pid() == pid)
        });
        heir.run("SELECT beehive_acquire('y', keep_alive => true)");
        assert_eq!(b.holders("x"), "");
        assert!(b.is(TRY));
        assert_eq!(b.holders("y"), "heir");
    });
}
