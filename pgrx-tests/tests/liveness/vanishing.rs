//! Clients that vanish without closing their sockets, and backends whose pid is used again.

use std::fs;
use std::process::Command;

use beehive_tests::{Conn, Inspect, enqueue, eventually_some, output_of};

use crate::TRY;
use crate::namespaces::{isolated, tool};

const KEEP: &str = "SELECT beehive_acquire('x', lease => '2 s', keep_alive => true)";
const ACQUIRE: &str = "SELECT beehive_acquire('x') IS NOT NULL";

fn client_port(conn: &mut Conn) -> i64 {
    conn.int("SELECT inet_client_port()")
}

/// Drops every packet to and from a port, on arrival, so that the sender is told nothing.
fn cut_off(port: i64) {
    output_of(Command::new(tool("nft")).arg(format!(
        "add table ip cut;
         add chain ip cut input {{ type filter hook input priority 0; }};
         add rule ip cut input tcp sport {port} drop;
         add rule ip cut input tcp dport {port} drop"
    )));
}

/// Left to the kernel's defaults, this would take over two hours.
#[test]
fn an_idle_client_that_vanishes_loses_its_hold_and_one_that_answers_does_not() {
    isolated(|server| {
        let db = server.create_database("app");
        let (mut a, mut well) = (db.node("a"), db.node("well"));
        well.run(&KEEP.replace("'x'", "'y'"));
        a.run(KEEP);
        let b = enqueue(&db, "b", ACQUIRE);
        cut_off(client_port(&mut a));
        assert_eq!(b.text(), "t");
        assert_eq!(well.holders("y"), "well");
    });
}

/// Keepalive probes are not sent while data is unacknowledged, and retransmission goes on for a
/// quarter of an hour.
#[test]
fn a_client_that_vanishes_before_a_reply_loses_its_hold() {
    isolated(|server| {
        let db = server.create_database("app");
        let (mut a, mut gate) = (db.node("a"), db.connect());
        a.run(KEEP);
        gate.run("SELECT pg_advisory_lock(1)");
        let port = client_port(&mut a);
        let _never_answered = a.block("SELECT pg_advisory_lock(1)");
        cut_off(port);
        gate.run("SELECT pg_advisory_unlock(1)");
        assert_eq!(enqueue(&db, "b", ACQUIRE).text(), "t");
    });
}

#[test]
fn a_vanished_client_is_noticed_although_its_settings_were_reset() {
    isolated(|server| {
        let db = server.create_database("app");
        let mut a = db.node("a");
        a.run(KEEP);
        a.run("RESET ALL");
        cut_off(client_port(&mut a));
        assert_eq!(db.node("b").spawn(ACQUIRE).text(), "t");
    });
}

#[test]
fn a_new_backend_with_the_pid_of_a_dead_one_does_not_keep_its_hold() {
    isolated(|server| {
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
