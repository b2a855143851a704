//! A temporary directory and at most one daemon, neither of which outlives the test process.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::program::{isolated, signal};

/// A directory that servers can use, watched by a shell that ends the daemon and removes the
/// directory if the test process does not. That covers statics, which are never dropped.
pub struct Sandbox {
    dir: PathBuf,
    watchdog: Child,
    daemon: Option<Child>,
}

/// The user to run servers as, if it cannot be the present one: they refuse to run as root.
fn unprivileged() -> Option<User> {
    Uid::effective().is_root().then(|| {
        User::from_name("nobody")
            .ok()
            .flatten()
            .expect("a user named nobody")
    })
}

impl Sandbox {
    /// Makes an empty directory.
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("beehive-").tempdir();
        let dir = dir.expect("a temporary directory").keep();
        let watchdog = Command::new("sh")
            .args(["-c", include_str!("watchdog.sh"), "watchdog"])
            .arg(&dir)
            // A group of its own, so that Ctrl-C does not end it along with the tests.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh runs");
        if let Some(user) = unprivileged() {
            chown(&dir, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("chown");
        }
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).expect("chmod");
        Self {
            dir,
            watchdog,
            daemon: None,
        }
    }

    /// The directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file that the daemon can read, replacing any earlier one in a single step.
    pub fn write(&self, name: &str, contents: &(impl AsRef<[u8]> + ?Sized)) -> PathBuf {
        let mut file = tempfile::NamedTempFile::new_in(&self.dir).expect("a temporary file");
        file.write_all(contents.as_ref()).expect("write");
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))
            .expect("chmod");
        let path = self.dir.join(name);
        file.persist(&path).expect("rename");
        path
    }

    /// A command that runs in the directory, as its owner.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = isolated(program.as_ref());
        command.current_dir(&self.dir);
        if let Some(user) = unprivileged() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// Starts the daemon, with its output appended to [`Self::log`].
    pub fn spawn(&mut self, command: &mut Command) {
        self.spawn_as_it_is(command.process_group(0));
    }

    /// [`Self::spawn`] for a command that leaves this process group by itself, as `setsid` does.
    pub fn spawn_as_it_is(&mut self, command: &mut Command) {
        assert!(!self.is_running(), "the daemon is running already");
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.join("log"));
        let log = log.expect("a log file");
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("dup"))
            .stderr(log);
        let daemon = command.spawn();
        self.watch(Some(
            daemon.unwrap_or_else(|error| panic!("{command:?}: {error}")),
        ));
    }

    /// The daemon's process id, if it was running when last looked at.
    pub fn pid(&self) -> Option<i32> {
        self.daemon.as_ref().map(|daemon| daemon.id().cast_signed())
    }

    /// Whether the daemon is running.
    pub fn is_running(&mut self) -> bool {
        if self
            .daemon
            .as_mut()
            .is_some_and(|daemon| !matches!(daemon.try_wait(), Ok(None)))
        {
            self.watch(None);
        }
        self.daemon.is_some()
    }

    /// Sends the daemon, if there is one, a signal that ends it, and waits until it has gone.
    pub fn stop(&mut self, how: Signal) {
        if let Some(pid) = self.pid() {
            signal(pid, how);
            signal(pid, Signal::SIGCONT);
            crate::eventually("the daemon has ended", || !self.is_running());
        }
    }

    /// All that the daemons have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("log")).unwrap_or_default()).into_owned()
    }

    fn watch(&mut self, daemon: Option<Child>) {
        self.daemon = daemon;
        let pid = self.pid().map(|pid| pid.to_string()).unwrap_or_default();
        let pipe = self.watchdog.stdin.as_mut().expect("the watchdog's input");
        writeln!(pipe, "{pid}").expect("the watchdog listens");
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.stop(Signal::SIGQUIT);
        // This closes the watchdog's input first.
        let _ = self.watchdog.wait();
    }
}
