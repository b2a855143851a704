//! Workers move money under one lock, and are stopped past their leases at random.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use beehive_tests::{Conn, Database, Psql, Signal, eventually, signal};

const WORKERS: usize = 3;
const ACCOUNTS: u32 = 3;
const BALANCED: &str = "SELECT sum(balance) = 0 FROM accounts";

/// One transfer, which prints the SQLSTATE of its COMMIT last. Rows are written in the order of
/// their ids, so that stale workers do not deadlock.
fn transfer(guard: &str, random: &mut fastrand::Rng) -> String {
    let from = random.u32(1..ACCOUNTS);
    let (to, amount) = (random.u32(from + 1..=ACCOUNTS), random.u32(1..1000));
    format!(
        "SELECT beehive_acquire('bank', :'node', lease => '30 ms') AS token \\gset
         BEGIN;
         {guard}
         SELECT balance AS payer FROM accounts WHERE id = {from} \\gset
         SELECT balance AS payee FROM accounts WHERE id = {to} \\gset
         UPDATE accounts SET balance = :payer - {amount} WHERE id = {from};
         UPDATE accounts SET balance = :payee + {amount} WHERE id = {to};
         COMMIT;
         \\set outcome :SQLSTATE
         SELECT beehive_release('bank', :'node') \\gset
         \\echo :outcome"
    )
}

/// Stops the worker that has the lock, for twice its lease.
fn stop_the_holder(observer: &mut Conn, pids: &[i32]) {
    let holder = "SELECT node FROM beehive_status('bank') WHERE node IS NOT NULL";
    let Some(worker) = observer.rows(holder).pop() else {
        return;
    };
    let pid = pids[worker.parse::<usize>().unwrap()];
    signal(pid, Signal::SIGSTOP);
    observer.run("SELECT pg_sleep(0.06)");
    signal(pid, Signal::SIGCONT);
}

/// Ends the workers' loops, even if the test panics.
struct Closing<'a>(&'a AtomicBool);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs the bank until `done`, which is given the number of commits refused so far.
fn run_bank(guard: &str, mut done: impl FnMut(&mut Conn, u32) -> bool) -> Conn {
    let db = Database::new();
    let mut observer = db.connect();
    observer.run(&format!(
        "CREATE TABLE accounts AS SELECT generate_series(1, {ACCOUNTS}) AS id, 0::bigint AS balance"
    ));
    let mut workers: Vec<_> = (0..WORKERS)
        .map(|worker| Psql::node(&db, &worker.to_string()).with("ON_ERROR_STOP", "off"))
        .collect();
    let pids: Vec<_> = workers.iter().map(Psql::pid).collect();
    let (closed, refused) = (&AtomicBool::new(false), &AtomicU32::new(0));
    thread::scope(|scope| {
        let _closing = Closing(closed);
        for (seed, worker) in (1..).zip(&mut workers) {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                while !closed.load(Relaxed) {
                    let printed = worker.run(&transfer(guard, &mut random));
                    refused.fetch_add(printed.ends_with("55000").into(), Relaxed);
                }
            });
        }
        let mut random = fastrand::Rng::with_seed(0);
        eventually("the bank has run long enough", || {
            thread::sleep(Duration::from_micros(random.u64(..5000)));
            stop_the_holder(&mut observer, &pids);
            done(&mut observer, refused.load(Relaxed))
        });
    });
    observer
}

#[test]
fn with_the_guard_the_total_never_changes() {
    let guard = "SELECT beehive_guard('bank', :'node', token => :token);";
    let mut observer = run_bank(guard, |observer, refused| {
        assert!(observer.is(BALANCED));
        refused >= 30
    });
    assert!(observer.is(BALANCED));
    assert!(
        observer.is("SELECT max(balance) > 0 FROM accounts"),
        "money moved"
    );
}

#[test]
fn without_the_guard_it_does() {
    run_bank("", |observer, _| !observer.is(BALANCED));
}
