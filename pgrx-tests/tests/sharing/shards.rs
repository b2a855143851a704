//! `beehive_balance`.

use std::collections::BTreeSet;

use beehive_tests::{Conn, Database, Inspect, Locks, race, user};

fn balance(shards: usize, lease: &str) -> String {
    format!(
        "beehive_balance('g', ARRAY(SELECT 's' || n FROM generate_series(1, {shards}) n),
                         lease => '{lease}')"
    )
}

/// A member that releases what it is told to drain.
struct Worker {
    conn: Conn,
    kept: BTreeSet<String>,
}

impl Worker {
    fn new(db: &Database, node: usize) -> Self {
        let (conn, kept) = (db.node(&format!("w{node}")), BTreeSet::new());
        Self { conn, kept }
    }

    /// Answers how many shards it has given up.
    fn call(&mut self, shards: usize) -> usize {
        let sql = format!("SELECT state, name FROM {}", balance(shards, "1 hour"));
        let (rows, before) = (self.conn.rows(&sql), std::mem::take(&mut self.kept));
        let mut drained = 0;
        for row in rows {
            match row.split_once('|') {
                Some(("keep", name)) => drop(self.kept.insert(name.to_owned())),
                Some(("drain", name)) => {
                    assert!(self.conn.is(&format!("SELECT beehive_release('{name}')")));
                    drained += 1;
                }
                _ => panic!("{row}"),
            }
        }
        assert_eq!(before.difference(&self.kept).count(), drained);
        drained
    }
}

/// The sizes of the shares from the greatest, which must not overlap.
fn shares(workers: &[Worker]) -> Vec<usize> {
    let mut shares = Vec::from_iter(workers.iter().map(|worker| worker.kept.len()));
    let distinct = BTreeSet::from_iter(workers.iter().flat_map(|worker| &worker.kept));
    assert_eq!(distinct.len(), shares.iter().sum());
    shares.sort_by(|a, b| b.cmp(a));
    shares
}

/// Answers how many of 64 shards were given up in three rounds, after which none is.
fn three_rounds(workers: &mut [Worker], round: impl Fn(&mut [Worker]) -> usize) -> usize {
    let moved = (0..3).map(|_| round(workers)).sum();
    let settled = shares(workers);
    assert_eq!(round(workers), 0);
    assert_eq!(shares(workers), settled);
    moved
}

fn in_turn(workers: &mut [Worker]) -> usize {
    workers.iter_mut().map(|worker| worker.call(64)).sum()
}

fn at_once(workers: &mut [Worker]) -> usize {
    race(workers, |_, worker| worker.call(64)).iter().sum()
}

#[test]
fn sixty_four_shards_go_over_two_then_five_then_three_with_the_fewest_moves() {
    for round in [in_turn, at_once] {
        let db = Database::new();
        let mut workers = Vec::from_iter((0..2).map(|node| Worker::new(&db, node)));
        three_rounds(&mut workers, round);
        assert_eq!(shares(&workers), [32, 32]);

        workers.extend((2..5).map(|node| Worker::new(&db, node)));
        // Nothing is free yet, so this only makes all three members before any share is cut.
        round(&mut workers[2..]);
        assert_eq!(three_rounds(&mut workers, round), 2 * (32 - 13));
        assert_eq!(shares(&workers), [13, 13, 13, 13, 12]);

        workers.remove(0).conn.run("SELECT beehive_release_node()");
        let mut dying = workers.remove(2).conn;
        dying.run(&format!("SELECT {}", balance(64, "1 ms")));
        dying.wait_until("SELECT count(*) = 0 FROM beehive_list(node => 'w3', state => 'held')");
        assert_eq!(three_rounds(&mut workers, round), 0);
        assert_eq!(shares(&workers), [22, 21, 21]);
    }
}

#[test]
fn members_that_come_and_go_at_random_are_even_within_three_rounds() {
    let db = Database::new();
    let (mut rng, mut workers) = (fastrand::Rng::with_seed(30), Vec::new());
    let mut nodes = 0..;
    for _ in 0..12 {
        for _ in 0..rng.usize(..=workers.len().min(3)) {
            let mut leaver: Worker = workers.remove(rng.usize(..workers.len()));
            leaver.conn.run("SELECT beehive_release_node()");
        }
        let joining = nodes.by_ref().take(rng.usize(1..4));
        workers.extend(joining.map(|node| Worker::new(&db, node)));
        rng.shuffle(&mut workers);
        three_rounds(&mut workers, [in_turn, at_once][rng.usize(..2)]);
        let shares = shares(&workers);
        assert_eq!(shares.iter().sum::<usize>(), 64);
        assert!(shares[0] - shares[shares.len() - 1] <= 1, "{shares:?}");
    }
}

#[test]
fn a_shard_to_drain_stays_the_caller_s_and_is_renewed_until_it_is_released() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), db.node("b"));
    let call = |names| format!("SELECT name, state FROM beehive_balance('g', '{{{names}}}')");
    a.gives(&call("p,q,r,s,p"), "p|keep\nq|keep\nr|keep\ns|keep");
    let (token, expiry) = (a.status("s", "token"), a.status("s", "expires_at"));
    b.gives(&call("p,q,r,s"), "");
    a.gives(&call("p,q,r,s"), "p|keep\nq|keep\nr|drain\ns|drain");
    a.gives(&call("s,r,q,p"), "s|drain\nr|drain\nq|keep\np|keep");
    a.sees(
        "s",
        &format!("node, token, expires_at > '{expiry}'"),
        &format!("a|{token}|t"),
    );
    b.gives(&call("p,q,r,s"), "");
    a.run("SELECT beehive_release('r')");
    a.gives(&call("p,q,r,s"), "p|keep\nq|keep\ns|drain");
    assert!(b.is("SELECT token = beehive_token('r') FROM beehive_balance('g', '{p,q,r,s}')"));
}

#[test]
fn a_free_shard_is_taken_before_an_expired_one_and_no_holder_or_request_is_passed() {
    let db = Database::new();
    let (mut a, mut other) = (db.node("a"), db.node("other"));
    other.run("SELECT beehive_balance('g', '{}'), beehive_balance('g', '{}', 'third')");
    other.takes("s1");
    other.run("SELECT beehive_acquire('s2', shared => true), beehive_request('s3')");
    other.takes_and_outlives("s4");
    a.gives(
        &format!("SELECT name FROM {}", balance(6, "1 hour")),
        "s5\ns6",
    );
    other.run("SELECT beehive_release('g'), beehive_release('g', 'third')");
    a.gives(
        &format!("SELECT name FROM {}", balance(6, "1 hour")),
        "s4\ns5\ns6",
    );
}

#[test]
fn a_member_s_open_transaction_delays_nobody_and_a_rollback_undoes_its_call() {
    let db = Database::new();
    let (mut a, mut b) = (db.node("a"), user(&db, "member", "b"));
    let count = format!("SELECT count(*) FROM {}", balance(4, "1 hour"));
    a.gives(&format!("BEGIN; {count}"), "4");
    b.gives(&count, "0");
    a.run("ROLLBACK");
    b.gives(&count, "4");
    assert_eq!(b.holders("g"), "b");
}

#[test]
fn a_member_that_has_long_been_silent_is_forgotten() {
    let db = Database::new();
    let (mut a, mut gone) = (db.node("a"), db.node("gone"));
    gone.run(&format!("SELECT {}", balance(2, "1 ms")));
    a.outlast("20 ms");
    a.gives(
        &format!("SELECT count(*) FROM {}", balance(2, "1 hour")),
        "2",
    );
    a.sees("g", "node", "a");
    gone.gives("SELECT beehive_heartbeat()", "{g,s1,s2}");
}

#[test]
fn a_node_that_cannot_join_keeps_what_it_has_and_takes_nothing() {
    let db = Database::new();
    let mut a = db.node("a");
    a.takes("s1");
    db.node("operator").takes("g");
    a.gives(
        &format!("SELECT name, state FROM {}", balance(4, "1 hour")),
        "s1|keep",
    );
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let mut conn = Database::new().connect();
    for (arguments, word) in [
        ("NULL, '{s}'", "group_name"),
        ("'', '{s}'", "group_name"),
        ("'g', NULL", "names"),
        ("'g', '{s,NULL}'", "names"),
        ("'g', '{s,g}'", "group_name"),
        ("'g', '{s}', NULL", "node"),
        ("'g', '{s}', lease => '0'", "lease"),
    ] {
        let error = conn.fails(&format!("SELECT beehive_balance({arguments})"), "22023");
        assert!(error.message().contains(word), "{error}");
    }
    conn.gives("SELECT count(*) FROM beehive_locks", "0");
}
