//! A client in a process of its own, which a test can stop or kill.

use std::io::{BufRead, BufReader, Write, pipe};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;

use crate::{Database, PATIENCE, literal};

const END_OF_REPLY: &str = "end-of-reply";

/// A running `psql`, which exits at its first error. Dropping it sends it SIGKILL.
pub struct Psql {
    process: Child,
    lines: Receiver<String>,
    backend: i32,
}

impl Psql {
    /// Connects as the superuser.
    pub fn start(db: &Database) -> Self {
        let (output, output_end) = pipe().expect("a pipe");
        let process = db
            .psql()
            .arg("--set=VERBOSITY=verbose")
            .env("PGOPTIONS", "-c client_min_messages=warning")
            .stdin(Stdio::piped())
            .stdout(output_end.try_clone().expect("dup"))
            .stderr(output_end)
            .spawn()
            .expect("psql starts");
        let (sender, lines) = channel();
        thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut psql = Self {
            process,
            lines,
            backend: 0,
        };
        psql.backend = psql.run("SELECT pg_backend_pid();").parse().expect("a pid");
        psql
    }

    /// Connects with the variable `node` set.
    pub fn node(db: &Database, node: &str) -> Self {
        Self::start(db).with("node", node)
    }

    /// Sets a variable.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.run(&format!("\\set {name} {}", literal(value)));
        self
    }

    /// The id of the client's process.
    pub fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    /// The id of its backend.
    pub fn backend(&self) -> i32 {
        self.backend
    }

    /// Sends input, and returns at once.
    pub fn send(&mut self, input: &str) {
        let stdin = self.process.stdin.as_mut().expect("psql's input");
        let input = format!("{input}\n\\echo {END_OF_REPLY}\n");
        stdin.write_all(input.as_bytes()).expect("psql listens");
    }

    /// What the earliest unanswered input printed: as an error if psql exited.
    #[track_caller]
    pub fn try_reply(&mut self) -> Result<String, String> {
        let mut lines = Vec::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) if line == END_OF_REPLY => return Ok(lines.join("\n")),
                Ok(line) => lines.push(line),
                Err(RecvTimeoutError::Disconnected) => return Err(lines.join("\n")),
                Err(RecvTimeoutError::Timeout) => panic!("psql hangs after {lines:?}"),
            }
        }
    }

    /// [`Self::try_reply`] for input that must succeed.
    #[track_caller]
    pub fn reply(&mut self) -> String {
        self.try_reply().expect("psql succeeds")
    }

    /// Sends input that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&mut self, input: &str) -> String {
        self.send(input);
        self.reply()
    }

    /// Sends input, and returns once the server shows it blocked.
    #[track_caller]
    pub fn block(&mut self, db: &Database, input: &str) {
        self.send(input);
        super::Inspect::wait_for_block(&mut db.connect(), self.backend);
    }
}

impl Drop for Psql {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
