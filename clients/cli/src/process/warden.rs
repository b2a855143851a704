//! The warden: the process between `beehive` and the command, which stops the command in time.
//!
//! It never talks to the server, so no call can delay it. It holds a deadline, which `beehive` moves
//! on with each renewal. If `beehive` is frozen, the deadline comes. If `beehive` is killed, its
//! socket closes. Either way the command and all its descendants get SIGTERM, and then SIGKILL.
//!
//! The command stays in `beehive`'s process group, so that it has the terminal as it would without
//! `beehive`. The warden leaves that group, so that it outlasts a SIGKILL or a Ctrl-Z sent there.

use std::ffi::{CStr, OsString};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, setpgid};

use super::isolation::Isolation;
use super::orders::{Order, Report};
use super::witness::{self, Sieve};
use super::{family, signals};
use crate::clock::Moment;
use crate::exit::{self, Outcome};
use crate::options;

/// Its name in `ps`. It does not contain "beehive", so that `pkill -9 beehive` leaves it to its work.
pub const NAME: &CStr = c"lease-warden";

/// How long descendants get to end by themselves after the command has, as a `tee` needs to.
const LINGER: Duration = Duration::from_secs(1);
/// Timers stand still while the machine is suspended, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

pub fn serve(options: &options::Warden) -> Outcome {
    // SAFETY: `beehive` left this descriptor open for the warden, and nothing else here owns it.
    let mut socket = unsafe { UnixStream::from_raw_fd(options.socket) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(io::Error::from)?;
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(NAME);
    let isolation = (options.isolated).then(|| serde_json::from_reader(io::stdin().lock()));
    let isolation: Option<Isolation> = isolation.transpose().map_err(io::Error::from)?;
    let (mut to_witness, to_warden) = UnixStream::pair()?;
    // SAFETY: this process has only one thread so far.
    if let ForkResult::Parent { child } = unsafe { fork() }.map_err(io::Error::from)? {
        drop((socket, to_witness));
        witness::serve(child, to_warden)?;
        return Ok(0);
    }
    drop(to_warden);
    family::adopt_orphans()?;
    let events = listen(socket.try_clone()?, to_witness.try_clone()?)?;

    let stop_at = Moment::from_micros(options.stop_at_micros);
    let report = match start(&options.command, isolation, stop_at) {
        Err(report) => report,
        Ok(command) => {
            let group = getpgrp();
            let _ = setpgid(Pid::this(), Pid::this());
            let _ = to_witness.write_all(&[0]);
            let warden = Warden {
                sieve: Sieve::default(),
                command: Some(command),
                group,
                report: None,
                stop_at,
                leftovers_until: None,
                grace: Duration::from_micros(options.grace_micros),
                kill_at: None,
            };
            warden.watch(&events)
        }
    };
    let _ = socket.write_all(report.text().as_bytes());
    Ok(0)
}

/// A channel of orders, and of `None` for each signal, which may mean that a child has ended.
///
/// Signals are otherwise ignored. One that reaches the warden was sent to every process of a
/// service or a group, and so has reached the command too.
fn listen(beehive: UnixStream, witness: UnixStream) -> io::Result<Receiver<Option<Order>>> {
    let (send, events) = mpsc::channel();
    let wake = send.clone();
    signals::catch(&[Signal::SIGCHLD], move |_| {
        let _ = wake.send(None);
    })?;
    for (socket, at_end) in [(beehive, Some(Order::StopNow)), (witness, None)] {
        let send = send.clone();
        thread::spawn(move || {
            for line in BufReader::new(socket).lines().map_while(Result::ok) {
                let _ = send.send(Order::parse(&line));
            }
            let _ = send.send(at_end);
        });
    }
    Ok(events)
}

fn start(words: &[OsString], isolation: Option<Isolation>, stop_at: Moment) -> Result<Pid, Report> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // This comes first, since a change of user undoes the next step.
    let isolated = isolation.map_or(Ok(()), |it| it.apply(&mut command));
    if stop_at.has_passed() {
        return Err(Report::Stopped);
    }
    #[cfg(target_os = "linux")]
    // If the warden and `beehive` are killed together, at least the command itself dies with them.
    // SAFETY: between fork and exec the closure makes one system call, and allocates nothing.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
    let child = isolated.and_then(|()| command.spawn()).map_err(|error| {
        let code = match error.kind() {
            ErrorKind::NotFound => exit::NOT_FOUND,
            _ => exit::CANNOT_EXECUTE,
        };
        Report::NotStarted(code, format!("cannot run {}: {error}", words[0].display()))
    })?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

struct Warden {
    /// None once it has ended, since its id may then go to another process.
    command: Option<Pid>,
    /// `beehive`'s process group.
    group: Pid,
    sieve: Sieve,
    /// Whichever came first: the command's end or the deadline.
    report: Option<Report>,
    stop_at: Moment,
    /// When to stop the descendants that have outlived the command.
    leftovers_until: Option<Moment>,
    grace: Duration,
    /// Set when SIGTERM is sent.
    kill_at: Option<Moment>,
}

impl Warden {
    /// Returns once no descendant is left.
    fn watch(mut self, events: &Receiver<Option<Order>>) -> Report {
        loop {
            let has_children = self.reap();
            if !has_children {
                return self.report.unwrap_or(Report::Stopped);
            }
            let next_signal = (self.sieve).pass_on(|signal| {
                let _ = self.command.map(|command| kill(command, signal));
            });
            let sleep = self.enforce_deadline().min(next_signal).min(LONGEST_SLEEP);
            let first = events.recv_timeout(sleep).ok();
            for order in first.into_iter().chain(events.try_iter()).flatten() {
                self.obey(order);
            }
        }
    }

    /// Collects the children that have ended, and returns whether any is left.
    fn reap(&mut self) -> bool {
        family::reap(|pid, code| {
            if self.command == Some(pid) {
                self.command = None;
                self.report.get_or_insert(Report::Ended(code));
                self.leftovers_until = Some(Moment::now() + LINGER);
            }
        })
    }

    fn obey(&mut self, order: Order) {
        match (order, self.command) {
            (Order::StopAt(moment), _) => self.stop_at = moment,
            (Order::StopNow, _) => self.stop_at = self.stop_at.min(Moment::now()),
            (Order::Forward(caught), Some(command)) => {
                if getpgid(Some(command)) != Ok(self.group) {
                    let _ = kill(command, caught.signal);
                } else if !caught.is_typed {
                    self.sieve.add(caught.signal);
                }
            }
            (Order::Witnessed(signal), _) => self.sieve.add_witnessed(signal),
            (Order::Forward(_), None) => {}
        }
    }

    /// Sends the signals that are due, and returns the time until the next are.
    fn enforce_deadline(&mut self) -> Duration {
        let stop_at = self
            .stop_at
            .min(self.leftovers_until.unwrap_or(self.stop_at));
        match self.kill_at {
            None if !stop_at.has_passed() => stop_at.remaining(),
            None => {
                self.report = Some(match self.report {
                    Some(Report::Ended(code)) => Report::Outlived(code),
                    _ => Report::Stopped,
                });
                // Counted from the deadline, so that a warden that wakes late kills no later.
                self.kill_at = Some(stop_at + self.grace);
                // A process that Ctrl-Z has stopped sees SIGTERM only once it is continued.
                self.signal_all(&[Signal::SIGTERM, Signal::SIGCONT]);
                Duration::ZERO
            }
            Some(kill_at) if !kill_at.has_passed() => kill_at.remaining(),
            Some(_) => {
                self.signal_all(&[Signal::SIGKILL]);
                family::KILL_INTERVAL
            }
        }
    }

    fn signal_all(&self, signals: &[Signal]) {
        let mut others = family::descendants(&[]);
        others.retain(|pid| Some(*pid) != self.command);
        for pid in self.command.into_iter().chain(others) {
            for signal in signals {
                let _ = kill(pid, *signal);
            }
        }
    }
}
