//! Passing on a command's output while keeping its end.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

const KEPT_BYTES: usize = 2000;

/// The end of the stream is given up after two idle looks, this far apart. The command may have
/// handed the pipe to a process that it did not start, as ssh does to its control master.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub trait Destination: FnMut(&[u8]) -> io::Result<()> + Send + 'static {}
impl<F: FnMut(&[u8]) -> io::Result<()> + Send + 'static> Destination for F {}

#[derive(Default)]
struct Shared {
    kept: Mutex<Vec<u8>>,
    is_writing: AtomicBool,
}

pub struct Tail {
    shared: Arc<Shared>,
    /// Disconnected at the end of the stream.
    copying: Receiver<()>,
}

impl Tail {
    /// Starts to copy `stream`. It is closed if the destination fails, so the command finds out.
    pub fn start(mut stream: impl Read + Send + 'static, destination: impl Destination) -> Self {
        let (is_copying, copying) = mpsc::channel();
        let shared = Arc::default();
        let mut tee = Tee(Arc::clone(&shared), destination);
        let _ = thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut stream, &mut tee);
            drop(is_copying);
        });
        Self { shared, copying }
    }

    /// The end of the stream. Waits for a slow reader while `is_patient`, as the command would have.
    pub fn finish(self, is_patient: impl Fn() -> bool) -> String {
        let mut idle = 0;
        while idle < 2 && self.copying.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout)
        {
            let is_busy = self.shared.is_writing.load(Ordering::Relaxed) && is_patient();
            idle = if is_busy { 0 } else { idle + 1 };
        }
        let kept = self.shared.kept.lock();
        String::from_utf8_lossy(&kept.unwrap_or_else(PoisonError::into_inner)).into_owned()
    }
}

struct Tee<D>(Arc<Shared>, D);

impl<D: Destination> Write for Tee<D> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(shared, destination) = self;
        let mut kept = shared.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
        drop(kept);
        shared.is_writing.store(true, Ordering::Relaxed);
        let written = destination(bytes);
        shared.is_writing.store(false, Ordering::Relaxed);
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
