//! A call that runs on another thread, so that the test can act while it is blocked.

use std::thread::{self, JoinHandle};

use postgres::Error;
use postgres::error::DbError;

use crate::conn::{failed, only, succeeded};
use crate::{Conn, eventually};

type Outcome = Result<Vec<String>, Error>;

/// Statements under way. They keep their connection, and give it back when they end.
pub struct Pending {
    sql: String,
    pid: i32,
    thread: JoinHandle<(Conn, Outcome)>,
}

impl Conn {
    /// Sends statements, and returns at once.
    pub fn spawn(mut self, sql: &str) -> Pending {
        let (pid, statements) = (self.pid(), sql.to_owned());
        let thread = thread::spawn(move || {
            let outcome = self.try_rows(&statements);
            (self, outcome)
        });
        Pending {
            sql: sql.to_owned(),
            pid,
            thread,
        }
    }

    /// Sends statements that must block, and returns once the server shows them waiting: in
    /// beehive, for one of PostgreSQL's locks, for a synchronous standby or in `pg_sleep`.
    /// Not through a pooler, where the backend is unknown.
    #[track_caller]
    pub fn block(self, sql: &str) -> Pending {
        let mut observer = succeeded("connecting", Conn::open(self.config.clone()));
        let pending = self.spawn(sql);
        let blocked = format!(
            "SELECT FROM pg_stat_activity WHERE pid = {} AND state = 'active' AND
             (wait_event_type IN ('Extension', 'Lock') OR wait_event IN ('SyncRep', 'PgSleep'))",
            pending.pid
        );
        let mut waits = false;
        eventually(&format!("this blocks: {sql}"), || {
            waits = !observer.rows(&blocked).is_empty();
            waits || pending.is_finished()
        });
        assert!(
            waits,
            "{sql}\nshould have blocked, but gave {:?}",
            pending.outcome().1
        );
        pending
    }
}

impl Pending {
    /// The id of the backend that runs them.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Whether they have ended.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for their end, and returns the connection with what [`Conn::try_rows`] gave.
    #[track_caller]
    pub fn outcome(self) -> (Conn, Outcome) {
        eventually(&format!("this returns: {}", self.sql), || {
            self.is_finished()
        });
        self.thread.join().expect("the thread only runs statements")
    }

    /// Waits for their success, and returns the connection with the only row.
    #[track_caller]
    pub fn finish(self) -> (Conn, String) {
        let sql = self.sql.clone();
        let (conn, outcome) = self.outcome();
        (conn, only(&sql, succeeded(&sql, outcome)))
    }

    /// Waits for their success, returns the only row and closes the connection.
    #[track_caller]
    pub fn text(self) -> String {
        self.finish().1
    }

    /// Waits for them to fail with `sqlstate`, and returns the connection with the error.
    #[track_caller]
    pub fn fails(self, sqlstate: &str) -> (Conn, DbError) {
        let sql = self.sql.clone();
        let (conn, outcome) = self.outcome();
        (conn, failed(&sql, outcome, sqlstate))
    }
}
