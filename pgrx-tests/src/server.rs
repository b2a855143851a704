//! One PostgreSQL server: starting, stopping, killing and reconfiguring it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::inspect::process_status;
use crate::program::{children_of, parent_if_alive};
use crate::{Conn, Database, POSTGRES, Port, Sandbox, ServerBuilder, Signal};
use crate::{eventually, literal, self_check, signal};

const LOG_LINES_ON_FAILURE: usize = 40;

/// A private server on a loopback port that trusts every role. Dropping it stops and removes it.
pub struct Server {
    pub(crate) sandbox: Sandbox,
    pub(crate) options: ServerBuilder,
    port: Port,
    killed: bool,
}

impl Server {
    /// Adopts the data directory in `sandbox`.
    pub(crate) fn around(sandbox: Sandbox, options: ServerBuilder) -> Self {
        let server = Self {
            sandbox,
            options,
            port: Port::reserve(),
            killed: false,
        };
        for (name, value) in &server.options.settings {
            server.configure(name, value);
        }
        server.configure("port", &server.port().to_string());
        server
    }

    /// Its port on 127.0.0.1, the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The directory of its programs.
    pub fn bin(&self) -> &Path {
        &self.options.bin
    }

    /// Its data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.sandbox.dir().join("data")
    }

    /// The directory around the data directory, for scratch files and commands run as its owner.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The postmaster's process id.
    pub fn pid(&self) -> i32 {
        self.sandbox.pid().expect("the server is running")
    }

    /// Its log so far, over all its runs.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// A handle on a database that exists.
    pub fn database(&self, name: &str) -> Database {
        Database::at(self.bin(), self.port(), name, self.sandbox.dir())
    }

    /// Creates a database, and the extension in it.
    pub fn create_database(&self, name: &str) -> Database {
        self.connect().run(&format!("CREATE DATABASE \"{name}\""));
        let database = self.database(name);
        database.connect().run("CREATE EXTENSION beehive");
        database
    }

    /// Connects to the database `postgres` as the superuser.
    #[track_caller]
    pub fn connect(&self) -> Conn {
        self.database(POSTGRES).connect()
    }

    /// One of PostgreSQL's client programs, pointed at the database `postgres`.
    pub fn program(&self, name: &str) -> Command {
        self.database(POSTGRES).program(name)
    }

    /// Starts it, and waits until it takes connections.
    pub fn start(&mut self) {
        self.launch();
        let database = self.database(POSTGRES);
        eventually("the server takes connections", || {
            assert!(
                self.sandbox.is_running(),
                "the server did not start:\n{}",
                self.log()
            );
            database.try_connect().is_ok()
        });
    }

    /// Starts it without waiting.
    pub fn launch(&mut self) {
        let mut postgres = self.sandbox.command(self.bin().join("postgres"));
        postgres
            .arg("-D")
            .arg(self.data_dir())
            .envs(self.options.env.iter().cloned());
        self.sandbox.spawn(&mut postgres);
        self.killed = false;
    }

    /// Waits until it takes connections again, as after the crash of a backend.
    pub fn wait_until_ready(&self) {
        let database = self.database(POSTGRES);
        eventually("the server takes connections", || {
            database.try_connect().is_ok()
        });
    }

    /// A fast shutdown: clients are disconnected and a checkpoint is written.
    pub fn stop(&mut self) {
        self.sandbox.stop(Signal::SIGINT);
    }

    /// An immediate shutdown: the next start recovers from the WAL.
    pub fn stop_immediately(&mut self) {
        self.sandbox.stop(Signal::SIGQUIT);
    }

    /// A fast shutdown and a start.
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Sends SIGKILL to all its processes, and waits until they have gone.
    pub fn kill(&mut self) {
        let postmaster = self.pid();
        // Stopped, the postmaster cannot fork a child that the list would miss. A fork that
        // is under way when the signal arrives still goes through.
        signal(postmaster, Signal::SIGSTOP);
        eventually("the postmaster has stopped or ended", || {
            matches!(&*process_status(postmaster, "State"), "T" | "Z")
        });
        let children = children_of(postmaster);
        for &child in &children {
            signal(child, Signal::SIGKILL);
        }
        self.sandbox.stop(Signal::SIGKILL);
        eventually("the killed processes have gone", || {
            children
                .iter()
                .all(|&child| parent_if_alive(child).is_none())
        });
        // Where nothing reaps orphans, or pids are soon reused, this file would stop the next start.
        let _ = fs::remove_file(self.data_dir().join("postmaster.pid"));
        self.killed = true;
    }

    /// Writes a setting to the configuration file, for the next start or [`Self::reload`].
    pub fn configure(&self, name: &str, value: &str) {
        let file = File::options()
            .append(true)
            .open(self.data_dir().join("postgresql.conf"));
        writeln!(
            file.expect("postgresql.conf"),
            "{name} = {}",
            literal(value)
        )
        .expect("write");
    }

    /// Has it read its configuration again, and waits until new connections have the result.
    pub fn reload(&self) {
        let loaded_at = || self.connect().text("SELECT pg_conf_load_time()");
        let before = loaded_at();
        signal(self.pid(), Signal::SIGHUP);
        eventually("the configuration is reloaded", || loaded_at() != before);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!(
                "the log of the server on port {} ends:\n{}",
                self.port(),
                tail.join("\n")
            );
        } else if self.killed {
            // Only a new postmaster frees the shared memory that a killed one leaves behind.
            self.start();
        }
        if self_check::is_on() && !std::thread::panicking() {
            self_check::check_server(self);
        }
    }
}
