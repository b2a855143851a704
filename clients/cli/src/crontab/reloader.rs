//! Reading the crontab again, in a thread of its own: a disk or a directory of users may hang, and
//! the renewals must go on.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use super::files::Watch;
use super::table::{Loader, Table};
use crate::clock::Moment;
use crate::exit::say;

/// How often the file is looked at.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A mistake may be cured outside the file, as by creating a user.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Reloader {
    requests: Sender<()>,
    tables: Receiver<Table>,
}

impl Reloader {
    pub fn start(loader: Loader, watch: Watch) -> io::Result<Self> {
        let ((requests, asked), (loaded, tables)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().spawn(move || serve(&loader, watch, &asked, &loaded))?;
        Ok(Self { requests, tables })
    }

    /// Has the file read even if it has not changed.
    pub fn ask(&self) {
        let _ = self.requests.send(());
    }

    /// The latest good version, if one has been read since the last call.
    pub fn take(&self) -> Option<Table> {
        self.tables.try_iter().last()
    }
}

fn serve(loader: &Loader, mut watch: Watch, asked: &Receiver<()>, loaded: &Sender<Table>) {
    let (mut reported, mut retry_at) = (Vec::new(), None);
    loop {
        let is_asked = match asked.recv_timeout(LOOK_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => return,
            request => request.is_ok(),
        };
        // The look comes first, so that one edit with a SIGHUP is one reload.
        if watch.has_changed() || is_asked {
            watch.settle();
            reported.clear();
        } else if !retry_at.is_some_and(Moment::has_passed) {
            continue;
        }
        let outcome = loader.load();
        retry_at = Some(Moment::now() + RETRY_INTERVAL);
        match outcome {
            // It may have been read half written.
            _ if !watch.is_settled() => {}
            Ok(table) => {
                retry_at = None;
                let _ = loaded.send(table);
            }
            Err(mistakes) if mistakes == reported => {}
            Err(mistakes) => {
                mistakes.iter().for_each(say);
                let source = &loader.source;
                say(format_args!(
                    "going on with the last good version of {source}"
                ));
                reported = mistakes;
            }
        }
    }
}
