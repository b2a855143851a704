//! A program that a test talks to while it runs.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use beehive_tests::PATIENCE;

/// A running program, with its output and its errors as one stream. Dropping it kills it.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    transcript: Vec<String>,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = io::pipe().expect("a pipe");
        command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().expect("dup"))
            .stderr(writer);
        let child = command.spawn();
        let child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            transcript: Vec::new(),
        }
    }

    /// Types a line.
    pub fn send(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("its input");
        writeln!(input, "{line}").expect("it reads its input");
    }

    /// Waits for it to print `wanted`, and returns the lines before that.
    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> Vec<String> {
        let (start, deadline) = (self.transcript.len(), Instant::now() + PATIENCE);
        while self.read_line(deadline) {
            if let [before @ .., last] = &self.transcript[start..]
                && last == wanted
            {
                return before.to_vec();
            }
        }
        panic!("it ended without {wanted:?}: {:#?}", self.transcript);
    }

    /// Waits until it and all that it started have ended, and returns all that they printed.
    #[track_caller]
    pub fn exits_with(mut self, code: i32) -> Vec<String> {
        let deadline = Instant::now() + PATIENCE;
        while self.read_line(deadline) {}
        let status = self.child.wait().expect("its status");
        assert_eq!(status.code(), Some(code), "{:#?}", self.transcript);
        std::mem::take(&mut self.transcript)
    }

    /// False once no process is left that could print.
    #[track_caller]
    fn read_line(&mut self, deadline: Instant) -> bool {
        let left = deadline.saturating_duration_since(Instant::now());
        match self.lines.recv_timeout(left) {
            Ok(line) => self.transcript.push(line),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting: {:#?}", self.transcript),
        }
        true
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
