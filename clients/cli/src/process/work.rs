//! The command as `beehive` sees it: a warden to give orders to, and to wait for.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::Pid;

use super::orders::{Orders, Report};
use super::program::{Output, Program};
use super::tail::Tail;
use super::{family, warden};
use crate::clock::Moment;
use crate::wait::Task;
use crate::{stderr, stdout};

/// The children of this process that watch over a command. Any other is an orphan.
static WARDENS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn wardens() -> MutexGuard<'static, Vec<Pid>> {
    WARDENS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Work {
    warden: Child,
    socket: UnixStream,
    orders: Orders,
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
        let orders = Orders::new(socket.try_clone()?);
        fcntl(&wardens_socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let mut command = Command::new(this_program()?);
        command
            .arg0(warden::NAME.to_string_lossy().as_ref())
            .arg("warden")
            .arg(wardens_socket.as_raw_fd().to_string())
            .arg(stop_at.as_micros().to_string())
            .arg(grace.as_micros().to_string())
            .arg("--")
            .args(&program.command)
            .envs(program.variables.iter().cloned());
        if program.output == Output::KeepTail {
            command.stderr(Stdio::piped());
            // Programs behave differently at a terminal, where a person sees the error anyway.
            if !io::stdout().is_terminal() {
                command.stdout(Stdio::piped());
            }
        }
        // Nothing may fail once the program runs, or its lock would be given up beside it.
        let (hand_over, handed) = mpsc::channel::<Self>();
        let task = Task::start(move || match handed.recv() {
            Ok(work) => work.wait(),
            Err(_) => (Report::WardenDied, String::new()),
        })?;
        let mut wardens = wardens();
        let warden = command.spawn()?;
        wardens.push(pid_of(&warden));
        let _ = hand_over.send(Self {
            warden,
            socket,
            orders: orders.clone(),
        });
        Ok((orders, task))
    }

    fn wait(mut self) -> (Report, String) {
        let errors = self.warden.stderr.take().map(|stream| {
            Tail::start(stream, |bytes| {
                stderr::write(bytes);
                Ok(())
            })
        });
        let output = (self.warden.stdout.take()).map(|it| Tail::start(it, stdout::pass_on));

        let mut answer = Vec::new();
        // This ends with an error if the warden left an order unread, but after the whole answer.
        let _ = self.socket.read_to_end(&mut answer);
        let _ = self.warden.wait();
        wardens().retain(|pid| *pid != pid_of(&self.warden));
        let report = Report::parse(&String::from_utf8_lossy(&answer));
        if let Report::WardenDied = report {
            while family::kill_all_but(&wardens()) {
                thread::sleep(family::KILL_INTERVAL);
            }
        }

        let has_ended = matches!(report, Report::Ended(_) | Report::Outlived(_));
        let is_patient = || has_ended && !self.orders.has_asked_to_end();
        let tails = [errors, output].map(|tail| tail.map(|it| it.finish(is_patient)));
        let tail = tails.into_iter().flatten().find(|it| !it.trim().is_empty());
        (report, tail.unwrap_or_default())
    }
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// On Linux this is the running version, even after an upgrade has replaced the file.
fn this_program() -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    }
}
