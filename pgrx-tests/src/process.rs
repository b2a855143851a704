//! A program that a test talks to while it runs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::Instant;

use crate::PATIENCE;

/// A running program, with its output and its errors as one stream. Dropping it kills it.
pub struct Process {
    child: Child,
    input: Box<dyn Write + Send>,
    lines: Receiver<String>,
    transcript: Vec<String>,
    /// The lines that have been read, but that no call has returned or waited for.
    unclaimed: Vec<String>,
}

impl Process {
    /// Starts a program on pipes, in a process group of its own. The tests' group may be orphaned,
    /// and the kernel can send SIGHUP to all of such a group while one of its members is stopped.
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = io::pipe().expect("a pipe");
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().expect("dup"))
            .stderr(writer);
        let child = command.spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let input = child.stdin.take().expect("its input");
        Self::adopt(child, input, reader)
    }

    /// Talks to a program that has been started on other streams, such as a terminal.
    pub fn adopt(
        child: Child,
        input: impl Write + Send + 'static,
        output: impl Read + Send + 'static,
    ) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            (BufReader::new(output).split(b'\n').map_while(Result::ok)).try_for_each(|line| {
                sender.send(String::from_utf8_lossy(&line).trim_end_matches('\r').into())
            })
        });
        Self {
            child,
            input: Box::new(input),
            lines,
            transcript: Vec::new(),
            unclaimed: Vec::new(),
        }
    }

    /// Its process id.
    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Types a line.
    pub fn send(&mut self, line: &str) {
        self.type_in(&format!("{line}\n"));
    }

    /// Types a line for a program that may have ended.
    pub fn offer(&mut self, line: &str) {
        let _ = self.input.write_all(format!("{line}\n").as_bytes());
    }

    /// Types these characters and no more.
    pub fn type_in(&mut self, text: &str) {
        let written = self.input.write_all(text.as_bytes());
        written.unwrap_or_else(|error| panic!("{error}: {:#?}", self.transcript));
    }

    /// Waits for it to print `wanted`, and returns the lines before that.
    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> Vec<String> {
        let index = self.find(wanted, |line| line == wanted);
        self.unclaimed.drain(..=index).take(index).collect()
    }

    /// Waits for a line that has this text in it.
    #[track_caller]
    pub fn mentions(&mut self, text: &str) {
        self.find(text, |line| line.contains(text));
    }

    /// Waits for a line that begins with these words, and returns the rest of it. Other lines are
    /// left for later calls.
    #[track_caller]
    pub fn expect(&mut self, words: &str) -> String {
        let index = self.find(words, |line| after(words, line).is_some());
        let line = self.unclaimed.remove(index);
        after(words, &line).unwrap_or_default().to_owned()
    }

    /// Whether [`Self::expect`] would return at once.
    pub fn has_said(&mut self, words: &str) -> bool {
        self.is_silent_for_good();
        (self.unclaimed.iter()).any(|line| after(words, line).is_some())
    }

    /// Takes the first line that has been read and that `parse` accepts, without waiting for any.
    pub fn claim<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut lines = self.unclaimed.iter().enumerate();
        let (index, parsed) = lines.find_map(|(index, line)| Some((index, parse(line)?)))?;
        self.unclaimed.remove(index);
        Some(parsed)
    }

    /// Reads what has been printed so far. True once no process is left that could print more.
    pub fn is_silent_for_good(&mut self) -> bool {
        loop {
            match self.lines.try_recv() {
                Ok(line) => self.record(line),
                Err(error) => return error == TryRecvError::Disconnected,
            }
        }
    }

    /// Waits until it and all that it started have ended, and returns all that they printed.
    #[track_caller]
    pub fn end(mut self) -> (ExitStatus, Vec<String>) {
        let deadline = Instant::now() + PATIENCE;
        while self.read_line(deadline, "its end") {}
        let status = self.child.wait().expect("its status");
        (status, std::mem::take(&mut self.transcript))
    }

    /// [`Self::end`] for a program that must exit with `code`.
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Vec<String> {
        let (status, transcript) = self.end();
        assert_eq!(status.code(), Some(code), "{status}: {transcript:#?}");
        transcript
    }

    #[track_caller]
    fn find(&mut self, what: &str, is_wanted: impl Fn(&str) -> bool) -> usize {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(index) = self.unclaimed.iter().position(|line| is_wanted(line)) {
                return index;
            }
            let is_open = self.read_line(deadline, what);
            assert!(is_open, "it ended without {what:?}: {:#?}", self.transcript);
        }
    }

    /// False once no process is left that could print.
    #[track_caller]
    fn read_line(&mut self, deadline: Instant, awaited: &str) -> bool {
        let left = deadline.saturating_duration_since(Instant::now());
        match self.lines.recv_timeout(left) {
            Ok(line) => self.record(line),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {
                panic!("gave up waiting for {awaited:?}: {:#?}", self.transcript)
            }
        }
        true
    }

    fn record(&mut self, line: String) {
        self.transcript.push(line.clone());
        self.unclaimed.push(line);
    }
}

/// The rest of a line that begins with these whole words.
fn after<'a>(words: &str, line: &'a str) -> Option<&'a str> {
    let rest = line.strip_prefix(words)?;
    rest.strip_prefix(' ').or(rest.is_empty().then_some(""))
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
