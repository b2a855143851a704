//! The command as `beehive` sees it: a warden to give orders to, and to wait for.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::orders::{Orders, Report};
use super::tail::Tail;
use super::{family, warden};
use crate::clock::Moment;

/// What becomes of the command's standard error, besides reaching `beehive`'s.
pub enum Stderr {
    Inherit,
    KeepTail,
}

pub struct Work {
    warden: Child,
    socket: UnixStream,
    orders: Orders,
    tail: Option<Tail>,
}

impl Work {
    /// Starts the command, to be stopped at `stop_at` unless an order moves that. `grace` is the
    /// time between SIGTERM and SIGKILL.
    pub fn start(
        command: &[OsString],
        stop_at: Moment,
        grace: Duration,
        variables: &[(&str, String)],
        stderr: Stderr,
    ) -> io::Result<Self> {
        family::adopt_orphans()?;
        let (socket, wardens_socket) = UnixStream::pair()?;
        let orders = Orders::new(socket.try_clone()?);
        fcntl(&wardens_socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let mut warden = Command::new(this_program()?)
            .arg0(warden::NAME.to_string_lossy().as_ref())
            .arg("warden")
            .arg(wardens_socket.as_raw_fd().to_string())
            .arg(stop_at.as_micros().to_string())
            .arg(grace.as_micros().to_string())
            .arg("--")
            .args(command)
            .envs(variables.iter().cloned())
            .stderr(match stderr {
                Stderr::Inherit => Stdio::inherit(),
                Stderr::KeepTail => Stdio::piped(),
            })
            .spawn()?;
        Ok(Self {
            tail: warden.stderr.take().map(Tail::start),
            warden,
            socket,
            orders,
        })
    }

    pub fn orders(&self) -> Orders {
        self.orders.clone()
    }

    /// Waits until the command and all that it started have gone.
    pub fn wait(&mut self) -> Report {
        let mut answer = Vec::new();
        // This ends with an error if the warden left an order unread, but after the whole answer.
        let _ = self.socket.read_to_end(&mut answer);
        let _ = self.warden.wait();
        let report = Report::parse(&String::from_utf8_lossy(&answer));
        if let Report::WardenDied = report {
            family::kill_all();
        }
        if let Some(tail) = &self.tail {
            tail.drain();
        }
        report
    }

    /// The end of the command's standard error, if that was kept.
    pub fn stderr_tail(&self) -> String {
        self.tail.as_ref().map(Tail::text).unwrap_or_default()
    }
}

/// On Linux this is the running version, even after an upgrade has replaced the file.
fn this_program() -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    }
}
