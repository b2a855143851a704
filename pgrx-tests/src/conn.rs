//! A connection with terse helpers. All of them work through a transaction pooler.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use postgres::error::{DbError, Severity};
use postgres::types::FromSqlOwned;
use postgres::{Client, Config, Error, NoTls, SimpleQueryMessage, SimpleQueryRow};

use crate::eventually;
use crate::self_check::CheckOnDrop;

/// A connection. It dereferences to the driver's [`Client`].
pub struct Conn {
    client: Client,
    pub(crate) config: Config,
    pid: i32,
    /// Puts off the check of its database until this connection has closed.
    pub(crate) check: Option<Arc<CheckOnDrop>>,
}

/// Quotes text as an SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Conn {
    /// Connects.
    pub fn open(config: Config) -> Result<Self, Error> {
        let mut client = config.connect(NoTls)?;
        let pid = client.query_typed("SELECT pg_catalog.pg_backend_pid()", &[])?[0].get(0);
        Ok(Self {
            client,
            config,
            pid,
            check: None,
        })
    }

    /// The id of its backend. Through a pooler, that of the first one it was given.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The driver's own connection.
    pub fn into_client(self) -> Client {
        self.client
    }

    /// Runs statements, and returns the rows of the last that has any columns as `psql -At` would
    /// print them, except that a null is `NULL`: `a|t|NULL`.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let mut rows = Vec::new();
        let messages = self.client.simple_query(sql).inspect_err(|error| {
            // The server reports an error before it rolls back. Another round trip waits for that.
            if error.as_db_error().and_then(DbError::parsed_severity) == Some(Severity::Error) {
                let _ = self.client.check_connection();
            }
        });
        for message in messages? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows.push(print(&row)),
                _ => {}
            }
        }
        Ok(rows)
    }

    /// [`Self::try_rows`] for statements that must succeed.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        succeeded(sql, self.try_rows(sql))
    }

    /// Runs statements that must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The only row of [`Self::rows`].
    #[track_caller]
    pub fn text(&mut self, sql: &str) -> String {
        only(sql, self.rows(sql))
    }

    /// The only value, a boolean that is not null.
    #[track_caller]
    pub fn is(&mut self, sql: &str) -> bool {
        match self.text(sql).as_str() {
            "t" => true,
            "f" => false,
            other => panic!("{sql}\ngave {other}, not a boolean"),
        }
    }

    /// The only value, an integer of any width that is not null.
    #[track_caller]
    pub fn int(&mut self, sql: &str) -> i64 {
        let text = self.text(sql);
        let Ok(number) = text.parse() else {
            panic!("{sql}\ngave {text}, not an integer");
        };
        number
    }

    /// The first column of the only row of one statement, as any type that the driver knows.
    #[track_caller]
    pub fn one<T: FromSqlOwned>(&mut self, sql: &str) -> T {
        only(sql, succeeded(sql, self.client.query_typed(sql, &[]))).get(0)
    }

    /// Runs statements that must fail with `sqlstate`, and returns the error, for its `message()`,
    /// `detail()` and `hint()`.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, sqlstate: &str) -> DbError {
        failed(sql, self.try_rows(sql), sqlstate)
    }

    /// Repeats a query until it returns one row, `true`.
    #[track_caller]
    pub fn wait_until(&mut self, sql: &str) {
        eventually(sql, || self.rows(sql) == ["t"]);
    }
}

fn print(row: &SimpleQueryRow) -> String {
    let values: Vec<_> = (0..row.len())
        .map(|column| row.get(column).unwrap_or("NULL"))
        .collect();
    values.join("|")
}

#[track_caller]
pub(crate) fn succeeded<T>(sql: &str, result: Result<T, Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => match error.as_db_error() {
            Some(error) => panic!("{sql}\nfailed with {}: {error}", error.code().code()),
            None => panic!("{sql}\nfailed: {error:?}"),
        },
    }
}

#[track_caller]
pub(crate) fn failed(sql: &str, result: Result<Vec<String>, Error>, sqlstate: &str) -> DbError {
    match result.as_ref().map_err(Error::as_db_error) {
        Err(Some(error)) if error.code().code() == sqlstate => error.clone(),
        Err(Some(error)) => {
            panic!(
                "{sql}\nfailed with {}, not {sqlstate}: {error}",
                error.code().code()
            )
        }
        _ => panic!("{sql}\nshould have failed with {sqlstate}, but gave {result:?}"),
    }
}

#[track_caller]
pub(crate) fn only<T>(sql: &str, mut rows: Vec<T>) -> T {
    assert!(rows.len() == 1, "{sql}\ngave {} rows, not one", rows.len());
    rows.remove(0)
}

impl Deref for Conn {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Conn {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}
