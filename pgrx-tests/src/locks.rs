//! Shorthand for the lock calls that most tests make on the way to what they are about.

use postgres::error::DbError;

use crate::{Conn, Database, Pending, eventually, literal};

/// Lock calls under the connection's default node.
pub trait Locks {
    /// Asserts that statements give these rows, one a line.
    fn gives(&mut self, sql: &str, expected: &str);

    /// What `beehive_try_acquire` says.
    fn tries(&mut self, name: &str) -> bool;

    /// Takes a lock that must be available, and returns the token.
    fn takes(&mut self, name: &str) -> i64;

    /// Takes a lock, waits until the hold has expired, and returns its token.
    fn takes_and_outlives(&mut self, name: &str) -> i64;

    /// Asserts that `beehive_status` has these values in these columns.
    fn sees(&mut self, name: &str, columns: &str, expected: &str);

    /// All the locks, to compare before and after a call that must change nothing.
    fn all_locks(&mut self) -> Vec<String>;
}

impl Locks for Conn {
    #[track_caller]
    fn gives(&mut self, sql: &str, expected: &str) {
        assert_eq!(self.rows(sql).join("\n"), expected, "{sql}");
    }

    #[track_caller]
    fn tries(&mut self, name: &str) -> bool {
        self.is(&format!("SELECT beehive_try_acquire({})", literal(name)))
    }

    #[track_caller]
    fn takes(&mut self, name: &str) -> i64 {
        assert!(self.tries(name), "{name} was refused");
        self.int(&format!("SELECT beehive_token({})", literal(name)))
    }

    #[track_caller]
    fn takes_and_outlives(&mut self, name: &str) -> i64 {
        let name = literal(name);
        let token = self.int(&format!(
            "SELECT beehive_acquire({name}, lease => '1 ms', wait => '0')"
        ));
        self.wait_until(&format!(
            "SELECT state = 'expired' FROM beehive_status({name})"
        ));
        token
    }

    #[track_caller]
    fn sees(&mut self, name: &str, columns: &str, expected: &str) {
        let name = literal(name);
        self.gives(
            &format!("SELECT {columns} FROM beehive_status({name}) ORDER BY token"),
            expected,
        );
    }

    #[track_caller]
    fn all_locks(&mut self) -> Vec<String> {
        self.rows(
            "SELECT name, state, node, thread, mode, token, hold_count, acquired_at, renewed_at,
                    lease, description, metadata, role
             FROM beehive_locks ORDER BY name, token",
        )
    }
}

/// Asserts that a message, detail or hint is there and contains each of `words`.
#[track_caller]
pub fn assert_mentions<'a>(text: impl Into<Option<&'a str>>, words: &[&str]) {
    let text = text.into();
    for word in words {
        let found = text.is_some_and(|text| text.contains(word));
        assert!(found, "{text:?} does not mention {word}");
    }
}

/// Asserts that an error tells the user what to do.
#[track_caller]
pub fn assert_hinted(error: &DbError) {
    assert!(error.hint().is_some(), "no hint with: {error}");
}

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
