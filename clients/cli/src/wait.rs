//! Waiting for whichever comes first: a moment, a socket, or the end of another thread.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, poll};

use crate::clock::Moment;

/// Waits until one of `sources` can be read or has been closed. Returns the first such one's
/// position, or None at `end`.
pub fn first_of(sources: &[BorrowedFd], end: Moment) -> Option<usize> {
    let mut polled = Vec::from_iter(sources.iter().map(|it| PollFd::new(*it, PollFlags::POLLIN)));
    loop {
        // Timers stand still while the machine is suspended, so the clock is read every second.
        let millis = end.remaining().as_micros().div_ceil(1000).min(1000) as u16;
        if poll(&mut polled, millis).is_ok_and(|ready| ready > 0) {
            return polled.iter().position(|it| it.any() != Some(false));
        } else if end.has_passed() {
            return None;
        }
    }
}

/// A thread whose end can be waited for beside other things. Dropping this leaves it running.
pub struct Task<T> {
    thread: JoinHandle<T>,
    ended: PipeReader,
}

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (ended, running) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let _running = running;
            work()
        })?;
        Ok(Self { thread, ended })
    }

    pub fn ended(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }

    pub fn join(self) -> T {
        (self.thread.join()).unwrap_or_else(|panic| resume_unwind(panic))
    }
}
