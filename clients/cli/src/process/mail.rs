//! Mailing a program's output as Debian's cron does.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, io};

use nix::unistd::gethostname;
use serde::{Deserialize, Serialize};

use super::family;
use super::isolation::{Directory, Isolation};
use crate::clock::Moment;
use crate::exit::say;
use crate::wait::{Task, first_of};

/// How long the last mails may keep this process from exiting.
const PATIENCE: Duration = Duration::from_secs(10);
/// cron lists every variable in the mail, but the others may be passwords.
const LISTED: [&str; 5] = ["MAILTO", "SHELL", "HOME", "PATH", "LOGNAME"];

static UNDER_WAY: Mutex<Vec<Task<()>>> = Mutex::new(Vec::new());

#[derive(Clone, Serialize, Deserialize)]
pub struct Mail {
    /// sendmail runs as the program did. The variables give the addresses and the content's type.
    pub isolation: Isolation,
    pub command: OsString,
    pub is_only_for_failure: bool,
}

impl Mail {
    pub fn send(mut self, body: &[u8]) -> io::Result<()> {
        self.isolation.input = [&self.head(), body].concat();
        let mut command = Command::new(sendmail()?);
        command.args(["-FCronDaemon", "-i", "-B8BITMIME", "-oem"]);
        let recipients = self.isolation.variable("MAILTO").unwrap_or_default();
        command.args(recipients.to_string_lossy().split_whitespace());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // A home on a dead mount would hang the start, for which every other start waits.
        self.isolation.directory = Directory::Root;
        self.isolation.apply(&mut command)?;
        match family::wait(&mut family::start(move || command.spawn())?)? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("sendmail ended with {status}"))),
        }
    }

    fn head(&self) -> Vec<u8> {
        let variable = |name| self.isolation.variable(name).map(OsStrExt::as_bytes);
        let or = |name, default: &'static str| {
            (variable(name).filter(|it| !it.is_empty())).unwrap_or(default.as_bytes())
        };
        let host = gethostname().unwrap_or_default();
        let subject: [&[u8]; _] = [
            b"Cron <",
            or("LOGNAME", ""),
            b"@",
            host.as_bytes()
                .split(|it| *it == b'.')
                .next()
                .unwrap_or_default(),
            b"> ",
            self.command.as_bytes(),
        ];
        let encoding = or("CONTENT_TRANSFER_ENCODING", "8bit");
        let mut fields = vec![
            ("From", or("MAILFROM", "root (Cron Daemon)").to_vec()),
            ("To", or("MAILTO", "").to_vec()),
            ("Subject", subject.concat()),
            ("MIME-Version", b"1.0".to_vec()),
            (
                "Content-Type",
                or("CONTENT_TYPE", "text/plain; charset=UTF-8").to_vec(),
            ),
            ("Content-Transfer-Encoding", encoding.to_vec()),
        ];
        let listed = |name: &'static str| {
            Some([b"<", name.as_bytes(), b"=", variable(name)?, b">"].concat())
        };
        fields.extend(
            LISTED
                .into_iter()
                .filter_map(listed)
                .map(|it| ("X-Cron-Env", it)),
        );
        let mut head = Vec::new();
        for (name, value) in fields {
            head.extend(name.bytes().chain(*b": "));
            head.extend(
                value
                    .iter()
                    .map(|it| if it.is_ascii_control() { b' ' } else { *it }),
            );
            head.push(b'\n');
        }
        head.push(b'\n');
        head
    }
}

fn sendmail() -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let mut places = directories.map(|it| it.join("sendmail"));
    let found = places.find(|it| it.is_absolute() && it.is_file());
    found.ok_or_else(|| io::Error::other("sendmail is not installed"))
}

/// Does work that [`await_last`] waits for.
pub fn in_background(work: impl FnOnce() + Send + 'static) {
    let mut tasks = UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner);
    tasks.retain(|task| first_of(&[task.ended()], Moment::now()).is_none());
    match Task::start(work) {
        Ok(task) => tasks.push(task),
        Err(error) => say(format_args!("cannot pass on the output: {error}")),
    }
}

pub fn await_last() {
    let end = Moment::now() + PATIENCE;
    for task in (UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)).drain(..) {
        first_of(&[task.ended()], end);
    }
}
