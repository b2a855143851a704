//! Saying what a run is waiting for, and ending one that has hung.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use crate::world::World;

/// How long the primary has to describe itself. It may be what has hung.
const ANSWER_TIME: Duration = Duration::from_secs(10);

const QUESTIONS: [(&str, &str); 5] = [
    (
        "backends (pid, application, state, wait, blocked by, age of the transaction, query)",
        r"SELECT pid, application_name, state, wait_event, pg_blocking_pids(pid), now() - xact_start,
                 left(regexp_replace(query, '\s+', ' ', 'g'), 120)
          FROM pg_stat_activity WHERE state <> 'idle' AND pid <> pg_backend_pid() ORDER BY xact_start",
    ),
    (
        "the server's locks that are waited for (pid, kind, relation, mode, since)",
        "SELECT pid, locktype, relation::regclass, mode, now() - waitstart FROM pg_locks WHERE NOT granted",
    ),
    (
        "standbys (name, state, role, bytes behind)",
        "SELECT application_name, state, sync_state, sent_lsn - flush_lsn FROM pg_stat_replication",
    ),
    // Last, since these wait if beehive's table is locked.
    (
        "holds (lock, state, node, mode, pid, time left)",
        "SELECT name, state, node, mode, pid, expires_at - clock_timestamp() FROM beehive_locks
         WHERE state <> 'free' AND name !~ '^(rare|period)-' ORDER BY name LIMIT 60",
    ),
    (
        "waiters (lock, position, node, mode, pid, time waited)",
        "SELECT name, position, node, mode, pid, clock_timestamp() - requested_at
         FROM beehive_requests ORDER BY name, position LIMIT 60",
    ),
];

/// [`thread::scope`], watched until its last thread has ended, since a client may still hang after
/// a panic.
pub fn watched_scope<'env, T>(
    world: &World,
    limit: Duration,
    run: impl for<'scope> FnOnce(&'scope thread::Scope<'scope, 'env>) -> T,
) -> T {
    thread::scope(|outer| {
        let (_running, finished) = mpsc::channel();
        outer.spawn(move || watch(world, limit, &finished));
        thread::scope(run)
    })
}

/// Ends the process if one step of the run takes longer than `limit`. Returns when the sender of
/// `finished` is dropped.
fn watch(world: &World, limit: Duration, finished: &Receiver<()>) {
    while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
        let (step, began) = world.step();
        if world.now() > began + limit {
            println!("\nhang: {step} has not ended in {limit:?}");
            give_account(world);
            // The thread that hangs cannot be unwound. The sandboxes' watchdogs stop the servers.
            process::exit(1);
        }
    }
}

/// Gives the account if a panic drops it, as when a fault gives up waiting for the servers.
pub struct AccountOnPanic<'w>(pub &'w World);

impl Drop for AccountOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("\n{} has failed", self.0.step().0);
            give_account(self.0);
        }
    }
}

/// Prints whether the clients get answers, and what the primary's backends are doing.
pub fn give_account(world: &World) {
    let before = world.operations();
    thread::sleep(Duration::from_secs(1));
    let ended = world.operations() - before;
    println!("calls that ended in the last second: {ended}");

    let (database, (sender, answers)) = (world.primary().direct, mpsc::channel());
    thread::spawn(move || {
        QUESTIONS.into_iter().try_for_each(|(_, sql)| {
            let rows = database.try_connect().and_then(|mut it| it.try_rows(sql));
            sender.send(rows.unwrap_or_else(|error| vec![format!("{error:?}")]))
        })
    });
    for (title, _) in QUESTIONS {
        let Ok(rows) = answers.recv_timeout(ANSWER_TIME) else {
            return println!("{title}: no answer in {ANSWER_TIME:?}");
        };
        println!("{title}:\n  {}", rows.join("\n  "));
    }
}
