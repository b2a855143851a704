//! Starting a program as cron does: with none of `beehive`'s variables, terminal or open files.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::unistd::{User, chdir, setgid, setsid, setuid, write};
use serde::{Deserialize, Serialize};

use crate::exit;

#[derive(Clone, Serialize, Deserialize)]
pub struct Isolation {
    /// None for `beehive`'s own.
    pub user: Option<String>,
    /// The whole environment, in which a later value replaces an earlier.
    pub variables: Vec<(OsString, OsString)>,
    pub directory: Directory,
    pub input: Vec<u8>,
    /// The limit on open files that `beehive` was started with.
    pub open_files: libc::rlim_t,
}

/// Where a program starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Directory {
    /// In `HOME`, or not at all.
    Home,
    /// For an account's own home, which many system users lack. Debian's cron runs their lines too.
    HomeOrRoot,
    Root,
}

/// A user and its groups. They are read for each program, so that no right outlasts its withdrawal.
fn look_up(name: &str) -> io::Result<(User, Vec<libc::gid_t>)> {
    let gone = || io::Error::other(format!("the user {name} does not exist"));
    let user = User::from_name(name)?.ok_or_else(gone)?;
    #[cfg(not(target_vendor = "apple"))]
    let groups = nix::unistd::getgrouplist(&CString::new(name)?, user.gid)?;
    #[cfg(target_vendor = "apple")]
    let groups = [user.gid];
    Ok((user, Vec::from_iter(groups.iter().map(|it| it.as_raw()))))
}

/// Lets this process open as many files as it may, and returns the limit that it had.
pub fn raise_open_files() -> io::Result<libc::rlim_t> {
    let (soft, hard) = getrlimit(RLIMIT_NOFILE)?;
    let _ = setrlimit(RLIMIT_NOFILE, hard, hard);
    Ok(soft)
}

impl Isolation {
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let found = self.variables.iter().rfind(|(it, _)| it == name);
        found.map(|(_, value)| value.as_os_str())
    }

    pub fn apply(self, command: &mut Command) -> io::Result<()> {
        let home = CString::new(self.variable("HOME").unwrap_or_default().as_bytes())?;
        let user = self.user.as_deref().map(look_up).transpose()?;
        let (_, hard) = getrlimit(RLIMIT_NOFILE)?;
        let (reader, mut writer) = io::pipe()?;
        thread::Builder::new().spawn(move || writer.write_all(&self.input))?;
        command.env_clear().envs(self.variables).stdin(reader);
        let enter = move || {
            setsid()?;
            #[cfg(target_os = "linux")]
            // SAFETY: the call takes only numbers. A kernel before 5.11 refuses it.
            unsafe {
                libc::syscall(
                    libc::SYS_close_range,
                    3,
                    u32::MAX,
                    libc::CLOSE_RANGE_CLOEXEC,
                );
            }
            setrlimit(RLIMIT_NOFILE, self.open_files.min(hard), hard)?;
            if let Some((user, groups)) = &user {
                // SAFETY: the length is the list's.
                if unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) } != 0 {
                    return Err(io::Error::last_os_error());
                }
                setgid(user.gid)?;
                setuid(user.uid)?;
            }
            match self.directory {
                Directory::Root => chdir(c"/")?,
                Directory::HomeOrRoot => chdir(home.as_c_str()).or_else(|_| chdir(c"/"))?,
                Directory::Home => chdir(home.as_c_str()).unwrap_or_else(|it| refuse_home(it)),
            }
            Ok(())
        };
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

/// Ends a forked child with the cause as its output. An error of `spawn` would blame the shell.
fn refuse_home(cause: Errno) -> ! {
    // SAFETY: standard error is open, and `_exit` runs nothing of the parent's.
    unsafe {
        for part in ["cannot enter the crontab's HOME: ", cause.desc(), "\n"] {
            let _ = write(BorrowedFd::borrow_raw(libc::STDERR_FILENO), part.as_bytes());
        }
        libc::_exit(exit::CANNOT_EXECUTE.into())
    }
}
