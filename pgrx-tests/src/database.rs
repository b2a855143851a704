//! One database: connecting to it, and running PostgreSQL's client programs against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use postgres::Config;

use crate::program::isolated;
use crate::self_check::{self, CheckOnDrop};
use crate::{Conn, PATIENCE, POSTGRES, Server, literal};

/// The server that the tests of one binary share. Its watchdog ends it when the binary does.
static SHARED: LazyLock<Server> = LazyLock::new(|| {
    Server::builder()
        .set("fsync", "off")
        .set("full_page_writes", "off")
        .set("max_connections", "400")
        .set("max_prepared_transactions", "8")
        // A call that hangs fails its own test instead of stopping the suite.
        .set("statement_timeout", &format!("{}s", PATIENCE.as_secs()))
        .start()
});

/// The address of a database. It can be cloned and sent to threads.
#[derive(Clone, Debug)]
pub struct Database {
    bin: PathBuf,
    port: u16,
    name: String,
    server_dir: PathBuf,
    variables: Vec<(&'static str, &'static str)>,
    check: Option<Arc<CheckOnDrop>>,
}

impl Database {
    /// A new database with the extension, on the server that this process's tests share.
    ///
    /// Roles, the WAL, transaction ids and `beehive_stats` are shared with the other tests.
    pub fn new() -> Self {
        let database = Self::without_extension("");
        database.connect().run("CREATE EXTENSION beehive");
        database
    }

    /// A new, empty database on the shared server, made with these `CREATE DATABASE` options.
    pub fn without_extension(options: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        SHARED
            .connect()
            .run(&format!("CREATE DATABASE {name} {options}"));
        let mut database = SHARED.database(&name);
        database.check = self_check::is_on().then(|| Arc::new(CheckOnDrop(database.clone())));
        database
    }

    /// A database of a server that something else runs, and whose output is the file `log` in
    /// `server_dir`.
    pub fn at(bin: &Path, port: u16, name: &str, server_dir: &Path) -> Self {
        Self {
            bin: bin.to_owned(),
            port,
            name: name.to_owned(),
            server_dir: server_dir.to_owned(),
            variables: Vec::new(),
            check: None,
        }
    }

    /// The same database, reached through another loopback port, such as a pooler's.
    pub fn through(&self, port: u16) -> Self {
        Self {
            port,
            ..self.clone()
        }
    }

    /// The same database, whose [`Self::command`]s get this environment variable too.
    pub fn with_variable(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL, for the superuser.
    pub fn url(&self) -> String {
        format!(
            "postgresql://{POSTGRES}@127.0.0.1:{}/{}",
            self.port, self.name
        )
    }

    /// The driver's settings for connecting as `role`.
    pub fn config(&self, role: &str) -> Config {
        let mut config = Config::new();
        config
            .host("127.0.0.1")
            .port(self.port)
            .dbname(&self.name)
            .user(role);
        config
    }

    /// Connects as the superuser, if the server is up.
    pub fn try_connect(&self) -> Result<Conn, postgres::Error> {
        Conn::open(self.config(POSTGRES))
    }

    /// Connects as the superuser.
    #[track_caller]
    pub fn connect(&self) -> Conn {
        self.connect_as(POSTGRES)
    }

    /// Connects as `role`.
    #[track_caller]
    pub fn connect_as(&self, role: &str) -> Conn {
        match Conn::open(self.config(role)) {
            Ok(mut conn) => {
                conn.check.clone_from(&self.check);
                conn
            }
            Err(error) => panic!("could not connect to {} as {role}: {error:?}", self.name),
        }
    }

    /// Connects as the superuser, with `beehive.node_id` set.
    #[track_caller]
    pub fn node(&self, node: &str) -> Conn {
        let mut conn = self.connect();
        conn.run(&format!("SET beehive.node_id = {}", literal(node)));
        conn
    }

    /// Creates a login role and returns its name: `stem` and a suffix, since databases share roles.
    pub fn create_role(&self, stem: &str) -> String {
        let role = format!("{stem}_{}", self.name);
        self.connect().run(&format!("CREATE ROLE {role} LOGIN"));
        role
    }

    /// One of PostgreSQL's programs, such as `pg_dump` or `pgbench`, pointed here as the superuser.
    pub fn program(&self, name: &str) -> Command {
        self.command(self.bin.join(name))
    }

    /// Any program, with the `PG*` variables pointing here as the superuser.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = isolated(program.as_ref());
        command
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", POSTGRES)
            .env("PGDATABASE", &self.name)
            .envs(self.variables.iter().copied());
        command
    }

    /// `psql` printing bare values, and stopping at the first error.
    pub fn psql(&self) -> Command {
        let mut psql = self.program("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        psql.arg("--set=ON_ERROR_STOP=1");
        psql
    }

    /// The lines that this database's connections have put in the server's log, less their prefix.
    pub fn log(&self) -> Vec<String> {
        let prefix_end = format!("] {} ", self.name);
        self.server_log()
            .lines()
            .filter_map(|line| Some(line.split_once(&prefix_end)?.1.to_owned()))
            .collect()
    }

    pub(crate) fn server_log(&self) -> String {
        let log = fs::read(self.server_dir.join("log")).expect("the server's log");
        String::from_utf8_lossy(&log).into_owned()
    }
}

impl Default for Database {
    fn default() -> Self {
        Self::new()
    }
}
