//! Writing to a standard error that may be closed, or that nobody reads.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

/// A reader that takes nothing for this long is not waited for, until it takes something again.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many writes are kept for such a reader. Later ones are dropped.
const BACKLOG: usize = 1000;

struct Writer {
    chunks: SyncSender<Vec<u8>>,
    written: Receiver<()>,
    unwritten: usize,
}

static WRITER: LazyLock<Mutex<Writer>> = LazyLock::new(|| {
    let (chunks, queue) = mpsc::sync_channel::<Vec<u8>>(BACKLOG);
    let (confirm, written) = mpsc::channel();
    thread::spawn(move || {
        for chunk in queue {
            let _ = io::stderr().write_all(&chunk);
            let _ = confirm.send(());
        }
    });
    Mutex::new(Writer {
        chunks,
        written,
        unwritten: 0,
    })
});

pub fn write(bytes: &[u8]) {
    let mut writer = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let progress = writer.written.try_iter().count();
    let is_read = writer.unwritten == 0 || progress > 0;
    writer.unwritten -= progress;
    writer.unwritten += usize::from(writer.chunks.try_send(bytes.to_vec()).is_ok());
    while is_read && writer.unwritten > 0 && writer.written.recv_timeout(PATIENCE).is_ok() {
        writer.unwritten -= 1;
    }
}
