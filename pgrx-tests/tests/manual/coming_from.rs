//! The calls on the page `docs/coming-from.md` do what the methods that they stand for do.

use beehive_tests::{Database, Inspect, Locks, rivals};

const PAGE: &str = include_str!("../../../docs/coming-from.md");

/// The statement for the code in the page's first table row that is about `member`.
#[track_caller]
fn sql(member: &str) -> String {
    let row = PAGE.lines().find_map(|line| {
        let (first, rest) = line.strip_prefix("| ")?.split_once(" | ")?;
        (first.replace('`', "") == member).then_some(rest)
    });
    let code = row.and_then(|row| row.split('`').nth(1));
    let code = code.unwrap_or_else(|| panic!("the page has no code for {member}"));
    if code.starts_with("SELECT ") {
        code.to_owned()
    } else if code.starts_with("beehive_") {
        format!("SELECT {code}")
    } else {
        format!("SELECT beehive_job_start('x', {code})")
    }
}

#[test]
fn the_calls_for_shedlock() {
    let (mut a, mut b) = rivals();
    let [lock, unlock, extend] = [
        "LockProvider.lock",
        "SimpleLock.unlock",
        "SimpleLock.extend",
    ]
    .map(sql);
    a.gives(&sql("lockAtMostFor"), "x");
    a.sees("x", "lease", "00:10:00");
    a.gives(&lock, "NULL");
    b.gives(&extend, "NULL");
    a.gives(&unlock, "t");

    b.gives(&lock, "x");
    b.run(&extend);
    b.sees("x", "lease", "00:20:00");
    b.gives(&unlock, "t");
    a.gives(&lock, "NULL");
}

#[test]
fn the_calls_for_advisory_locks() {
    let db = Database::new();
    let (mut a, mut b) = (db.connect(), db.connect());
    let [try_lock, unlock] = ["pg_try_advisory_lock", "pg_advisory_unlock"].map(sql);
    let token = a.text(&sql("pg_advisory_lock"));
    a.gives(&try_lock, &token);
    for _ in 0..2 {
        b.gives(&try_lock, "NULL");
        a.run(&unlock);
    }
    a.fails(&unlock, "55000");

    for conn in [&mut a, &mut b] {
        conn.int(&sql("pg_advisory_lock_shared"));
    }
    a.fails(&try_lock, "55006");
    for conn in [&mut a, &mut b] {
        conn.gives(&sql("pg_advisory_unlock_all"), "1");
    }

    a.run(&format!(
        "BEGIN; {}; {unlock}",
        sql("pg_advisory_xact_lock")
    ));
    b.gives(&try_lock, "NULL");
    a.run("COMMIT");
    b.int(&try_lock);
}

#[test]
fn the_calls_for_redis() {
    let mut conn = Database::new().connect();
    let set = sql("SET x a1f3 NX PX 30000");
    let [extend, delete] = ["compare and extend", "compare and delete"].map(sql);
    let as_rival = |sql: &str| sql.replace("a1f3", "b2e4");
    conn.gives(&set, "t");
    conn.gives(&set, "t");
    conn.gives(&as_rival(&set), "f");
    let expiry = conn.text(&extend);
    conn.gives(&sql("GET, PTTL"), &format!("a1f3|held|{expiry}"));
    conn.fails(&as_rival(&extend), "55000");
    conn.gives(&as_rival(&delete), "f");
    conn.gives(&delete, "t");
    conn.int(&sql("a retry loop"));
    conn.gives(&sql("DEL by an operator"), "1");
}

#[test]
fn the_calls_for_etcd() {
    let (mut a, mut b) = rivals();
    let token = a.text(&sql("Campaign"));
    a.gives(&sql("the key's revision"), &token);
    b.gives(&sql("Leader"), r#"a|{"address": "10.0.0.7"}"#);
    b.gives(&sql("TryLock"), "f");
    b.fails(&sql("IsOwner in a transaction"), "55000");
    a.gives(&sql("LeaseKeepAlive"), "{}");
    a.gives(&sql("Unlock, Resign"), "t");
    b.int(&sql("Lock"));
    b.gives(&sql("LeaseRevoke"), "1");
    a.gives(&sql("Leader"), "");
}

#[test]
fn the_calls_for_cluster_lock_dao() {
    let (mut a, mut b) = rivals();
    let [status, held] = ["getClusterLockStatusByName", "getAllHeldClusterLocks"]
        .map(|member| sql(member).replace('*', "state, node"));
    a.gives(&status, "");
    a.gives(&sql("insertEmptyClusterLock"), "t");
    a.gives(&status, "free|NULL");
    a.gives(&held, "");

    a.gives(&sql("tryAcquireLock"), "t");
    b.gives(&sql("tryAcquireLock"), "f");
    b.gives(&held, "held|a");
    let expiry = a.text(&sql("renewLease"));
    a.sees("x", "expires_at", &expiry);
    b.fails(&sql("renewLease"), "55000");
    b.fails(&sql("unlock"), "55000");
    a.run(&sql("unlock"));

    b.run("SET beehive.default_lease = '1 hour'");
    b.gives(&sql("the expiry period"), "t");
    b.sees("x", "lease", "00:05:00");
    b.gives(&sql("releaseLocksHeldByNode"), "1");
}

#[test]
fn the_calls_for_cluster_lock_service() {
    let (mut a, mut b) = rivals();
    let token = a.text(&sql("lock"));
    a.gives(&sql("try"), &token);
    a.gives(&sql("try with a timeout"), &token);
    a.sees("x", "thread, hold_count", "17|3");
    b.gives(&sql("try"), "NULL");
    a.gives(&sql("try").replace("17", "18"), "NULL");
    for _ in 0..3 {
        a.gives(&sql("held by this thread?"), "t");
        a.run("SELECT beehive_unlock('x', thread => '17')");
    }
    a.gives(&sql("held by this thread?"), "f");
}

#[test]
fn the_calls_for_entity_lock() {
    let (mut a, mut b) = rivals();
    a.run(&sql("requestLock()"));
    b.run(&sql("requestLock()"));
    a.gives(&sql("isLocked()"), "f");
    let token = a.int(&sql("await()"));
    a.gives(&sql("isLocked()"), "t");
    assert!(b.text(&sql("toString()")).contains("compacting"));
    a.gives(&sql("the heartbeat thread"), "{}");
    a.gives(&sql("unlock()"), "t");
    a.gives(&sql("unlock()"), "f");
    assert!(b.int(&sql("await(timeout, unit)")) > token);
    a.run("SELECT beehive_force_unlock('x')");
    b.gives(&sql("the heartbeat thread"), "{x}");
}

#[test]
fn the_calls_and_options_for_locker() {
    let (mut a, mut b) = rivals();
    a.gives(&sql("acquire()"), "x");
    b.gives(&sql("acquire()"), "NULL");
    b.gives(&sql("release(id)"), "f");
    a.gives(&sql("release(id)"), "t");

    b.gives(&sql("retention, retentionTimeUnit"), "x");
    b.gives(
        "SELECT extract(epoch FROM expires_at - started_at)::int / 86400 FROM beehive_jobs",
        "14",
    );
    b.gives(&sql("release(id)"), "t");

    a.gives(&sql("type P"), "x");
    a.gives(&sql("release(id)"), "t");
    b.gives(&sql("type P"), "NULL");

    let dated = sql("dateFormatSuffix").replace(')', ", at => '2030-02-03 12:00 UTC')");
    a.gives(&dated, "x20300203");
}

#[test]
fn the_calls_for_dispatch_lease_manager() {
    let mut conn = Database::new().connect();
    let [campaign, resign] = ["tryAcquireOrRenew()", "release()"].map(sql);
    let as_follower = |sql: &str| sql.replace("node-1", "node-2");
    for _ in 0..2 {
        conn.gives(&campaign, "t");
        conn.gives(&as_follower(&campaign), "f");
        conn.gives(&as_follower(&resign), "f");
    }
    conn.gives(&resign, "t");
    conn.gives(&as_follower(&campaign), "t");
    assert_eq!(conn.holders("dispatcher"), "node-2");
}

#[test]
fn every_call_and_argument_on_the_page_is_accepted() {
    let mut conn = Database::new().node("a");
    let mut checked = 0;
    // The fenced blocks are the rolling moves, which the module `moving` runs.
    let prose = String::from_iter(PAGE.split("```").step_by(2));
    for code in prose.split('`').skip(1).step_by(2) {
        let sql = if code.starts_with("SELECT ") {
            code.to_owned()
        } else if code.starts_with("beehive_") && code.ends_with(')') {
            format!("SELECT {code}")
        } else if code.contains(" => ") {
            format!("SELECT beehive_job_start('other', {code})")
        } else {
            continue;
        };
        // The page's calls expect `x` to be the caller's, as the holder and in the mode that they name.
        let node = if code.contains("'a1f3'") { "a1f3" } else { "a" };
        let thread = if code.contains("'17'") { "17" } else { "" };
        let shared = code.contains("shared");
        let hold = format!(
            "SELECT beehive_acquire('x', '{node}', thread => '{thread}', shared => {shared})"
        );
        conn.run(&format!("BEGIN; {hold}; {sql}; ROLLBACK"));
        checked += 1;
    }
    assert!(checked > 30, "only {checked} were found");
}
