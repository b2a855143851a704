//! A library that does not fit the other connections' library, or the SQL, refuses to decide.

use std::fs;

use beehive_tests::{Build, Conn, Inspect, Locks, assert_hinted, eventually};

use crate::{MISMATCH, Site, VERSION};

const KEEP: &str = "SELECT beehive_acquire('x', lease => '1 ms', keep_alive => true)";

/// Replaces the library by a copy with another checksum: another build of it.
fn install_other_build(site: &Site) {
    let (file, marker) = (format!("beehive-{VERSION}.so"), "beehive build ");
    let path = site.files.lib_dir().join(&file);
    let mut bytes = fs::read(&path).expect("the library");
    let digits: Vec<_> = (marker.len()..bytes.len())
        .filter(|&at| bytes[at].is_ascii_digit() && bytes[..at].ends_with(marker.as_bytes()))
        .collect();
    assert!(!digits.is_empty(), "{file} has no {marker:?}");
    for at in digits {
        bytes[at] = if bytes[at] == b'1' { b'2' } else { b'1' };
    }
    // Running backends have the old file mapped, so it must be unlinked and not overwritten.
    fs::remove_file(&path).expect("the library is writable");
    fs::write(&path, bytes).expect("the library is writable");
}

fn disconnect(site: &Site, conn: Conn) {
    let pid = conn.pid();
    drop(conn);
    site.server.connect().wait_for_exit(pid);
}

#[test]
#[ignore = "make test-upgrade"]
fn another_build_is_refused_until_the_connections_of_the_first_have_gone() {
    let site = Site::start(Build::Current);
    let (mut keeper, mut other) = (site.db.node("keeper"), site.db.node("other"));
    let token = keeper.int(KEEP);
    other.run("SELECT beehive_acquire('y', lease => '400 ms')");
    install_other_build(&site);

    let mut rival = site.db.node("rival");
    rival.outlast("400 ms");
    for call in ["beehive_try_acquire('x')", "beehive_status('x')"] {
        assert_hinted(&rival.fails(&format!("SELECT {call}"), MISMATCH));
    }
    assert_eq!(other.holders("x"), "keeper");
    disconnect(&site, keeper);
    rival.fails("SELECT beehive_try_acquire('x')", MISMATCH);

    let last_refusal = rival.now();
    disconnect(&site, other);
    // A backend leaves pg_stat_activity a moment before it lets go of shared memory.
    eventually("the new build takes over", || {
        rival.try_rows("SELECT beehive_status('x')").is_ok()
    });
    assert!(rival.int("SELECT beehive_acquire('x')") > token);
    rival.run("SELECT beehive_acquire('y')");
    let is_after_grace = format!("acquired_at >= timestamptz '{last_refusal}' + '400 ms'");
    rival.sees("y", &is_after_grace, "t");
}

#[test]
#[ignore = "make test-upgrade"]
fn declarations_from_another_build_are_refused() {
    let site = Site::start(Build::Current);
    let (mut used, mut admin) = (site.db.node("used"), site.db.connect());
    used.takes("x");
    let marker = admin.text("SELECT relname FROM pg_class WHERE relname ~ '^declarations_\\d+$'");
    let rename = |from: &str, to: &str| format!("ALTER VIEW beehive_private.{from} RENAME TO {to}");

    admin.run(&rename(&marker, "declarations_1"));
    for conn in [&mut site.db.connect(), &mut used] {
        assert_hinted(&conn.fails("SELECT beehive_try_acquire('y')", MISMATCH));
    }
    admin.run(&rename("declarations_1", &marker));
    used.takes("y");
}

#[test]
#[ignore = "make test-upgrade"]
fn a_function_that_is_declared_with_other_types_is_refused() {
    let site = Site::start(Build::Current);
    let mut conn = site.db.connect();
    conn.takes("x");
    for (function, declaration, arguments) in [
        ("beehive_create", "(name bigint) RETURNS boolean", "1"),
        ("beehive_create", "(text) RETURNS boolean", "'y'"),
        ("beehive_create", "(other text) RETURNS boolean", "'y'"),
        ("beehive_create", "(OUT name boolean, other text)", "'y'"),
        ("beehive_create", "() RETURNS boolean", ""),
        (
            "beehive_create",
            "(name text, more text) RETURNS boolean",
            "'y', 'z'",
        ),
        ("beehive_create", "(name text) RETURNS text", "'y'"),
        ("beehive_describe", "(name text) RETURNS bigint", "'x'"),
        ("beehive_status", "(name text) RETURNS SETOF text", "'x'"),
        (
            "beehive_status",
            "(name text) RETURNS SETOF beehive_jobs",
            "'x'",
        ),
        ("beehive_heartbeat", "(node text) RETURNS bigint[]", "'a'"),
    ] {
        let entry_point = conn.text(&format!(
            "SELECT format('%L, %L', probin, prosrc) FROM pg_proc WHERE proname = '{function}'"
        ));
        conn.run(&format!(
            "CREATE FUNCTION misdeclared {declaration} LANGUAGE c AS {entry_point}"
        ));
        println!("{function} as {declaration}");
        conn.fails(&format!("SELECT misdeclared({arguments})"), MISMATCH);
        conn.run("DROP FUNCTION misdeclared");
    }
    conn.gives("SELECT name FROM beehive_locks", "x");
}
