//! One member of the cluster: Patroni, and the PostgreSQL that it runs.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use beehive_tests::{
    Database, POSTGRES, Port, Sandbox, Signal, eventually, find_program, pg_bin, signal,
};

use crate::faults::site::Settings;

/// The address at which members reach each other and etcd. Clients use 127.0.0.1, so a partition
/// can leave them connected.
pub const PEERS: &str = "127.0.0.2";

const LOG_LINES_ON_FAILURE: usize = 60;

/// Lines that agree in this many characters, numbers aside, are one message.
const MESSAGE_PREFIX: usize = 100;

/// What marks the lines that Patroni prints every second, and those about one client's statement.
const ROUTINE: [&str; 6] = [
    "INFO: no action.",
    "INFO: Lock owner:",
    "ERROR:  ",
    "DETAIL:  ",
    "HINT:  ",
    "STATEMENT:  ",
];

/// Longer than Patroni takes to give up on a switchover.
const API_TIMEOUT_SECONDS: u64 = 30;

/// A daemon that the developer's own `PATRONI_*` and `ETCD_*` variables cannot reconfigure.
///
/// It gets a session of its own. Linux shares the processor among sessions, and each backend is one,
/// so in the clients' session Patroni would miss its deadlines.
pub fn daemon(sandbox: &Sandbox, name: &str) -> Command {
    let program = find_program(name).unwrap_or_else(|| panic!("{name} is installed"));
    let mut command = sandbox.command("setsid");
    command.arg(program).env_clear().env("LC_ALL", "C");
    command.env("PATH", env::var_os("PATH").unwrap_or_default());
    command
}

pub struct Member {
    pub name: String,
    pub database: Database,
    sandbox: Sandbox,
    pub port: Port,
    pub api_port: Port,
    /// The port on which etcd listens for this member alone.
    pub etcd_port: Port,
}

impl Member {
    /// Writes its configuration, and starts nothing.
    pub fn new(name: &str, is_synchronous: bool, settings: &Settings) -> Self {
        let (sandbox, port) = (Sandbox::new(), Port::reserve());
        let (api_port, etcd_port) = (Port::reserve(), Port::reserve());
        let parameters = (settings.iter()).map(|(name, value)| format!("{name:?}: {value:?}"));
        let configuration = format!(
            include_str!("member.yml"),
            name = name,
            peers = PEERS,
            port = port.number(),
            api_port = api_port.number(),
            etcd_port = etcd_port.number(),
            is_synchronous = is_synchronous,
            parameters = Vec::from_iter(parameters).join(", "),
            bin = pg_bin().display(),
            dir = sandbox.dir().display(),
        );
        sandbox.write("patroni.yml", &configuration);
        Self {
            name: name.to_owned(),
            database: Database::at(&pg_bin(), port.number(), POSTGRES, sandbox.dir()),
            sandbox,
            port,
            api_port,
            etcd_port,
        }
    }

    /// Starts Patroni, and does not wait for it.
    pub fn start(&mut self) {
        let mut patroni = daemon(&self.sandbox, "patroni");
        self.sandbox.spawn_as_it_is(patroni.arg("patroni.yml"));
    }

    /// What Patroni and PostgreSQL have printed.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// How many rounds of its loop Patroni has finished as the leader.
    pub fn rounds_led(&self) -> usize {
        self.log().matches("the leader with the lock").count()
    }

    /// Whether its server is open and not a standby, whatever Patroni thinks.
    pub fn takes_writes(&self) -> bool {
        let rows = (self.database.try_connect())
            .and_then(|mut conn| conn.try_rows("SELECT pg_is_in_recovery()"));
        rows.is_ok_and(|rows| rows == ["f"])
    }

    /// Whether it passes one of Patroni's health checks, such as `primary`.
    pub fn is(&self, check: &str) -> bool {
        Self::succeeds(minreq::get(self.url(check)))
    }

    /// Asks this member, the leader, to hand over. False if Patroni declines or gives up.
    pub fn switch_over(&self) -> bool {
        let body = format!(r#"{{"leader": "{}"}}"#, self.name);
        Self::succeeds(minreq::post(self.url("switchover")).with_body(body))
    }

    fn url(&self, path: &str) -> String {
        format!("http://{PEERS}:{}/{path}", self.api_port.number())
    }

    fn succeeds(request: minreq::Request) -> bool {
        let response = request.with_timeout(API_TIMEOUT_SECONDS).send();
        response.is_ok_and(|response| response.status_code == 200)
    }

    /// Kills Patroni and PostgreSQL, as the loss of their machine would.
    pub fn kill(&mut self) {
        kill_all_in(self.sandbox.dir());
        self.sandbox.stop(Signal::SIGKILL);
    }

    pub fn kill_postgres(&self) {
        kill_all_in(&self.sandbox.dir().join("data"));
    }

    /// Stops Patroni and PostgreSQL, as the suspension of their machine would.
    pub fn freeze(&self) {
        freeze_all_in(self.sandbox.dir());
    }

    pub fn freeze_patroni(&self) {
        signal(self.sandbox.pid().expect("it runs"), Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        signal_all_in(self.sandbox.dir(), Signal::SIGCONT);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the log of {} ends:\n{}", self.name, tail(&self.log()));
        }
        self.kill();
    }
}

/// The end of a log, with only the last line of each message. A member that is stuck repeats itself
/// every second, which would push out the lines that say why.
fn tail(log: &str) -> String {
    let mut seen = HashSet::new();
    let lines = (log.lines().rev())
        .filter(|line| !line.starts_with('\t') && !ROUTINE.iter().any(|mark| line.contains(mark)))
        .filter(|line| {
            let words = line.chars().filter(|it| !it.is_ascii_digit());
            seen.insert(String::from_iter(words.take(MESSAGE_PREFIX)))
        });
    let mut lines = Vec::from_iter(lines.take(LOG_LINES_ON_FAILURE));
    lines.reverse();
    lines.join("\n")
}

/// Signals the processes that work in a member's directory, and returns their ids. Patroni detaches
/// the postmaster, so they cannot be found as its descendants.
fn signal_all_in(dir: &Path, how: Signal) -> Vec<i32> {
    let dir = dir.canonicalize().expect("the member's directory");
    let processes = fs::read_dir("/proc").expect("/proc lists the processes");
    let signalled = processes.flatten().filter_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let working_dir = fs::read_link(process.path().join("cwd")).ok()?;
        (working_dir.starts_with(&dir) && signal(pid, how)).then_some(pid)
    });
    signalled.collect()
}

/// A process may fork just before it stops, so this goes on until it finds no new one.
fn freeze_all_in(dir: &Path) {
    let mut stopped = Vec::new();
    eventually("the member's processes have stopped", || {
        std::mem::replace(&mut stopped, signal_all_in(dir, Signal::SIGSTOP)) == stopped
    });
}

fn kill_all_in(dir: &Path) {
    // Stopped first, no process sees another die and shuts down in good order.
    freeze_all_in(dir);
    eventually("the member's processes have gone", || {
        signal_all_in(dir, Signal::SIGKILL).is_empty()
    });
}
