//! The command as `beehive` sees it: a warden to give orders to, and to wait for.

use std::io::{self, ErrorKind, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::orders::{Orders, Report};
use super::program::{Output, Program};
use super::relay::Relay;
use super::tail::Tail;
use super::{family, warden};
use crate::clock::Moment;
use crate::wait::{Task, first_of};
use crate::{stderr, stdout};

/// A warden that has not answered this long after its SIGKILL was due is taken to be frozen.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Work {
    warden: Child,
    socket: UnixStream,
    orders: Orders,
    /// The program's isolation, which the warden reads from its standard input.
    isolation: Vec<u8>,
    relay: Option<(Relay, PipeReader)>,
}

impl Work {
    /// Starts the program, to be stopped at `stop_at` unless an order moves that. `grace` is the
    /// time between SIGTERM and SIGKILL.
    ///
    /// The task ends once the program and all that it started have gone. It gives the warden's
    /// report, and the end of the output if that was kept.
    pub fn start(
        program: &Program,
        stop_at: Moment,
        grace: Duration,
    ) -> io::Result<(Orders, Task<(Report, String)>)> {
        family::adopt_orphans()?;
        let (socket, wardens_socket) = UnixStream::pair()?;
        let orders = Orders::new(socket.try_clone()?)?;
        let mut command = Command::new(family::this_program()?);
        command
            .arg0(warden::NAME.to_string_lossy().as_ref())
            .arg("warden")
            .arg(wardens_socket.as_raw_fd().to_string())
            .arg(stop_at.as_micros().to_string())
            .arg(grace.as_micros().to_string());
        // The warden may have more rights than an isolated program, so it gets none of its variables.
        let mut isolation = Vec::new();
        match program.isolation.clone() {
            None => _ = command.envs(program.variables.iter().cloned()),
            Some(mut it) => {
                it.variables.extend(program.variables.iter().cloned());
                isolation = serde_json::to_vec(&it)?;
                command.arg("--isolated").stdin(Stdio::piped());
            }
        }
        command.arg("--").args(&program.command);
        let mut relay = None;
        match &program.output {
            Output::Inherit => {}
            Output::KeepTail => {
                command.stderr(Stdio::piped());
                // Programs behave differently at a terminal, where a person sees the error anyway.
                if !io::stdout().is_terminal() {
                    command.stdout(Stdio::piped());
                }
            }
            Output::Relay(it) => {
                let (reader, writer) = io::pipe()?;
                command.stdout(writer.try_clone()?).stderr(writer);
                relay = Some((it.clone(), reader));
            }
        }
        // Nothing may fail once the program runs, or its lock would be given up beside it.
        let (hand_over, handed) = mpsc::channel::<Self>();
        let task = Task::start(move || match handed.recv() {
            Ok(work) => work.wait(stop_at, grace),
            Err(_) => (Report::WardenDied, String::new()),
        })?;
        let warden = family::start(move || {
            let for_this_child_only = wardens_socket;
            fcntl(&for_this_child_only, FcntlArg::F_SETFD(FdFlag::empty()))?;
            command.spawn()
        })?;
        let _ = hand_over.send(Self {
            warden,
            socket,
            orders: orders.clone(),
            isolation,
            relay,
        });
        Ok((orders, task))
    }

    /// The warden's report, or None if that is overdue.
    fn read_report(&mut self, stop_at: Moment, grace: Duration) -> Option<Report> {
        let mut answer = Vec::new();
        // This ends with an error if the warden left an order unread, but after the whole answer.
        while (self.socket.read_to_end(&mut answer))
            .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
        {
            let end = self.orders.stop_at().unwrap_or(stop_at) + grace + PATIENCE;
            if end.has_passed() && answer.is_empty() {
                return None;
            }
            // An order may bring the end forward meanwhile.
            let look_at = Moment::now() + PATIENCE;
            first_of(
                &[self.socket.as_fd()],
                if answer.is_empty() {
                    end.min(look_at)
                } else {
                    look_at
                },
            );
        }
        Some(Report::parse(&String::from_utf8_lossy(&answer)))
    }

    fn wait(mut self, stop_at: Moment, grace: Duration) -> (Report, String) {
        if let Some(mut input) = self.warden.stdin.take() {
            let _ = input.write_all(&self.isolation);
        }
        let errors = self.warden.stderr.take().map(|stream| {
            Tail::start(stream, |bytes: &[u8]| {
                stderr::write(bytes);
                Ok(())
            })
        });
        let output = (self.warden.stdout.take()).map(|it| Tail::start(it, stdout::pass_on));
        let relayed = self.relay.take().map(|(relay, stream)| {
            let relay = relay.start();
            let writer = relay.clone();
            let write = move |bytes: &[u8]| {
                writer.write(bytes);
                Ok(())
            };
            (relay, Tail::start(stream, write))
        });
        let (relay, both) = relayed.unzip();

        let report = self.read_report(stop_at, grace);
        if report.is_none() {
            // This child is the witness. Without it, the warden and its program are orphans.
            let _ = self.warden.kill();
        }
        let _ = family::wait(&mut self.warden);
        if let None | Some(Report::WardenDied) = report {
            while family::kill_orphans() {
                thread::sleep(family::KILL_INTERVAL);
            }
        }
        let report = report.unwrap_or(Report::Stopped);

        let has_ended = matches!(report, Report::Ended(_) | Report::Outlived(_));
        let is_patient = || has_ended && !self.orders.has_asked_to_end();
        let tails = [errors, output, both].map(|tail| tail.map(|it| it.finish(is_patient)));
        if let Some(relay) = relay {
            relay.finish(matches!(report, Report::Ended(0) | Report::Outlived(0)));
        }
        let tail = tails.into_iter().flatten().find(|it| !it.trim().is_empty());
        (report, tail.unwrap_or_default())
    }
}
