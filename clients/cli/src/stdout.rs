//! Writing to a standard output whose reader may have gone.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd;

use crate::exit::say;

/// A reader that has had enough, as `head` may, is no error.
pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    match write(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Writes what a command has printed.
pub fn pass_on(bytes: &[u8]) -> io::Result<()> {
    write(bytes).inspect_err(|error| say(format_args!("cannot pass on the output: {error}")))
}

/// Takes no lock and keeps no buffer, so that a write that hangs cannot hold up the exit.
fn write(mut bytes: &[u8]) -> io::Result<()> {
    let stdout = io::stdout();
    while !bytes.is_empty() {
        match unistd::write(&stdout, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::EINTR | Errno::EAGAIN) => {
                let writable = PollFd::new(stdout.as_fd(), PollFlags::POLLOUT);
                let _ = poll(&mut [writable], PollTimeout::NONE);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
