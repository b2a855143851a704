//! Choosing a server's programs, settings and environment, and making its data directory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::{FakeClock, POSTGRES, Sandbox, Server, output_of, pg_bin, self_check};

/// A server that is yet to start. Its settings are PostgreSQL's defaults unless changed.
#[derive(Clone)]
pub struct ServerBuilder {
    pub(crate) bin: PathBuf,
    pub(crate) settings: BTreeMap<String, String>,
    pub(crate) env: Vec<(OsString, OsString)>,
    initdb_args: Option<Vec<String>>,
}

impl Server {
    /// Starts a server with default settings.
    pub fn new() -> Self {
        Self::builder().start()
    }

    /// Describes a server of the PostgreSQL in `BEEHIVE_PG_BIN`.
    pub fn builder() -> ServerBuilder {
        Self::builder_for(pg_bin())
    }

    /// Describes a server of the PostgreSQL whose programs are in `bin`.
    pub fn builder_for(bin: impl Into<PathBuf>) -> ServerBuilder {
        let builder = ServerBuilder {
            bin: bin.into(),
            settings: BTreeMap::new(),
            env: Vec::new(),
            initdb_args: None,
        };
        let checked_records = if self_check::is_on() { "all" } else { "" };
        builder
            .set("wal_consistency_checking", checked_records)
            .set("listen_addresses", "127.0.0.1")
            .set("unix_socket_directories", "")
            .set("timezone", "UTC")
            .set("log_line_prefix", "%m [%p] %q%d ")
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl ServerBuilder {
    /// Sets a configuration parameter. The value is not quoted.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Sets a variable in the server's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives the server this wall clock.
    pub fn clock(mut self, clock: &FakeClock) -> Self {
        self.env.extend(clock.environment());
        self
    }

    /// Runs `initdb` for this server alone, with these further arguments. Otherwise the servers of
    /// a process are copies of one cluster, and share its system identifier.
    pub fn own_initdb(mut self, args: &[&str]) -> Self {
        self.initdb_args = Some(args.iter().map(ToString::to_string).collect());
        self
    }

    /// Makes the data directory and starts the server. The extension is not created.
    pub fn start(self) -> Server {
        let mut server = self.create();
        server.start();
        server
    }

    /// Makes the data directory only.
    pub fn create(self) -> Server {
        let sandbox = Sandbox::new();
        match &self.initdb_args {
            Some(args) => initdb(&self.bin, &sandbox, args),
            None => {
                output_of(
                    sandbox
                        .command("cp")
                        .arg("-a")
                        .arg(pristine(&self.bin))
                        .arg("data"),
                );
            }
        }
        Server::around(sandbox, self)
    }
}

fn initdb(bin: &Path, sandbox: &Sandbox, args: &[String]) {
    output_of(
        sandbox
            .command(bin.join("initdb"))
            .args([
                "--pgdata=data",
                "--auth=trust",
                "--no-sync",
                "--encoding=UTF8",
                "--locale=C",
            ])
            .args(["--username", POSTGRES])
            .args(args),
    );
}

/// A data directory that has never run. Copying it takes a tenth of the time of `initdb`.
fn pristine(bin: &Path) -> PathBuf {
    static MADE: Mutex<BTreeMap<PathBuf, Sandbox>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = made.entry(bin.to_owned()).or_insert_with(|| {
        let sandbox = Sandbox::new();
        initdb(bin, &sandbox, &[]);
        sandbox
    });
    sandbox.dir().join("data")
}
