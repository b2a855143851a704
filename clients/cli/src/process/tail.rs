//! Passing on a command's standard error while keeping its end.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::stderr;

const KEPT_BYTES: usize = 2000;

/// How long to wait for the end of the stream. The command may have handed the pipe to a process
/// that it did not start, as ssh does to its control master.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tail {
    kept: Arc<Mutex<Vec<u8>>>,
    /// Disconnected at the end of the stream.
    copying: Receiver<()>,
}

impl Tail {
    /// Starts to copy `stream` to this process's standard error.
    pub fn start(mut stream: impl Read + Send + 'static) -> Self {
        let (is_copying, copying) = mpsc::channel();
        let kept = Arc::default();
        let mut tee = Tee(Arc::clone(&kept));
        thread::spawn(move || {
            let _ = io::copy(&mut stream, &mut tee);
            drop(is_copying);
        });
        Self { kept, copying }
    }

    pub fn drain(&self) {
        let _ = self.copying.recv_timeout(DRAIN_TIMEOUT);
    }

    pub fn text(&self) -> String {
        let kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&kept).into_owned()
    }
}

struct Tee(Arc<Mutex<Vec<u8>>>);

impl Write for Tee {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
        drop(kept);
        stderr::write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
