//! The witness: the warden's parent, which stays in the process group that the warden leaves.
//!
//! A signal does not show whether it was sent to one process or to many. One that reaches the
//! witness too went to the whole group or service, and so the command has had it already.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::orders::{Order, Orders};
use super::signals;
use crate::clock::Moment;

/// How long a signal is held back for the witness, since systemd signals one process at a time.
const DELAY: Duration = Duration::from_millis(100);
/// How long the witness's word waits for `beehive` to pass on the same signal.
const MEMORY: Duration = Duration::from_secs(2);

/// Tells the warden of signals, from when it says that the command has started until it ends.
pub fn serve(warden: Pid, mut socket: UnixStream) -> io::Result<()> {
    if socket.read_exact(&mut [0]).is_ok() {
        let orders = Orders::new(socket)?;
        signals::catch(&[], move |caught| {
            if !caught.is_typed {
                orders.send(Order::Witnessed(caught.signal));
            }
        })?;
    }
    while waitpid(warden, None) == Err(Errno::EINTR) {}
    Ok(())
}

/// The signals that `beehive` has caught, less those that the witness has caught too.
#[derive(Default)]
pub struct Sieve {
    /// Each with the moment at which it is due.
    caught: VecDeque<(Signal, Moment)>,
    /// Each with the moment at which it is forgotten.
    witnessed: Vec<(Signal, Moment)>,
}

impl Sieve {
    pub fn add(&mut self, signal: Signal) {
        self.caught.push_back((signal, Moment::now() + DELAY));
    }

    pub fn add_witnessed(&mut self, signal: Signal) {
        self.witnessed.push((signal, Moment::now() + MEMORY));
    }

    /// Passes on the signals that are due, and returns the time until the next is.
    pub fn pass_on(&mut self, mut send: impl FnMut(Signal)) -> Duration {
        self.witnessed.retain(|(_, until)| !until.has_passed());
        while let Some(&(signal, due)) = self.caught.front() {
            if let Some(index) = self.witnessed.iter().position(|it| it.0 == signal) {
                self.witnessed.remove(index);
            } else if due.has_passed() {
                send(signal);
            } else {
                return due.remaining();
            }
            self.caught.pop_front();
        }
        Duration::MAX
    }
}
