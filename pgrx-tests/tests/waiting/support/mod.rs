//! What the suites `waiting`, `liveness`, `faults` and `recipes` share.

mod inspect;
mod psql;

use std::sync::Barrier;
use std::{fs, panic, thread};

use beehive_tests::{Conn, Database, Pending, eventually};

pub use inspect::Inspect;
pub use psql::Psql;

/// Connects as `node` and sends a call that must block. Returns once it has a place in a queue.
#[track_caller]
pub fn enqueue(db: &Database, node: &str, sql: &str) -> Pending {
    let call = db.node(node).spawn(sql);
    let mut observer = db.connect();
    let listed = format!("SELECT EXISTS (SELECT FROM beehive_requests WHERE node = '{node}')");
    eventually(&format!("{node} is queued by {sql}"), || {
        observer.is(&listed) || call.is_finished()
    });
    assert!(
        !call.is_finished(),
        "{sql}\nshould have blocked, but gave {:?}",
        call.outcome().1
    );
    call
}

/// Connects as a new role that has the level `user`, with `beehive.node_id` set.
pub fn user(db: &Database, stem: &str, node: &str) -> Conn {
    let role = db.create_role(stem);
    db.connect().run(&format!("SELECT beehive_grant('{role}')"));
    let mut conn = db.connect_as(&role);
    conn.run(&format!("SET beehive.node_id = '{node}'"));
    conn
}

/// Runs `work(0)` to `work(count - 1)` at once, each on its own thread.
pub fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(count);
    let (start, work) = (&start, &work);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|index| {
                scope.spawn(move || {
                    start.wait();
                    work(index)
                })
            })
            .collect();
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause))
            })
            .collect()
    })
}

/// The first word of a field of `/proc/<pid>/status`.
pub fn process_status(pid: i32, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process lives");
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(field)?
                .strip_prefix(':')?
                .split_whitespace()
                .next()
        })
        .unwrap_or_else(|| panic!("no {field} in {status}"))
        .to_owned()
}
