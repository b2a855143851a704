//! Taking a program's output to the log, where each line is marked with its job, or into a mail.

use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::mail::{self, Mail};
use crate::exit::say;
use crate::{stdout, visible};

/// A line that has no end yet is logged once it is this long.
const LONGEST_LINE: usize = 16 << 10;
/// Mail servers refuse about 10 MB.
const LONGEST_MAIL: usize = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Relay {
    pub job: String,
    pub mail: Option<Mail>,
}

/// One run's output.
#[derive(Clone)]
pub struct Relaying(Arc<(Relay, Mutex<Kept>)>);

#[derive(Default)]
struct Kept {
    for_mail: Vec<u8>,
    /// The start of a line for the log.
    line: Vec<u8>,
}

impl Relay {
    pub fn start(self) -> Relaying {
        Relaying(Arc::new((self, Mutex::default())))
    }
}

impl Relaying {
    /// What a mail has no room for is logged.
    pub fn write(&self, bytes: &[u8]) {
        let (relay, kept) = &*self.0;
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        let room = (relay.mail.as_ref()).map_or(0, |_| LONGEST_MAIL - kept.for_mail.len());
        let (mailed, logged) = bytes.split_at(room.min(bytes.len()));
        kept.for_mail.extend(mailed);
        kept.line.extend(logged);
        let end = match kept.line.iter().rposition(|it| *it == b'\n') {
            Some(last) => last + 1,
            None if kept.line.len() >= LONGEST_LINE => kept.line.len(),
            None => return,
        };
        let lines = Vec::from_iter(kept.line.drain(..end));
        drop(kept);
        log(&relay.job, &lines);
    }

    /// Waits neither for sendmail nor for the log's reader.
    pub fn finish(self, has_succeeded: bool) {
        let (relay, kept) = &*self.0;
        let Kept { mut for_mail, line } =
            std::mem::take(&mut *kept.lock().unwrap_or_else(PoisonError::into_inner));
        if for_mail.is_empty() && line.is_empty() {
            return;
        }
        let Relay { job, mail } = relay.clone();
        mail::in_background(move || {
            log(&job, &line);
            let is_wanted = |it: &Mail| !(it.is_only_for_failure && has_succeeded);
            let Some(mail) = mail.filter(is_wanted) else {
                return;
            };
            if for_mail.len() == LONGEST_MAIL {
                for_mail.extend(b"\n[The rest is in beehive's log.]\n");
            }
            if let Err(error) = mail.send(&for_mail) {
                say(format_args!("cannot mail the output of \"{job}\": {error}"));
                log(&job, &for_mail);
            }
        });
    }
}

/// Control characters are shown as escapes, so that no job can pass for another on a terminal.
fn log(job: &str, lines: &[u8]) {
    static WHOLE_LINES: Mutex<()> = Mutex::new(());
    let mut text = String::new();
    for line in String::from_utf8_lossy(lines).lines() {
        let cells = Vec::from_iter(line.split('\t').map(visible::text));
        text.extend([job, ": ", &cells.join("\t"), "\n"]);
    }
    if !text.is_empty() {
        let _turn = WHOLE_LINES.lock();
        let _ = stdout::print(text);
    }
}
