//! Starting a program as cron does: with none of `beehive`'s variables, terminal or open files.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::unistd::{User, chdir, setgid, setsid, setuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Isolation {
    /// None for `beehive`'s own.
    pub user: Option<String>,
    /// The whole environment, in which a later value replaces an earlier. `HOME` is the directory.
    pub variables: Vec<(OsString, OsString)>,
    pub input: Vec<u8>,
    /// The limit on open files that `beehive` was started with.
    pub open_files: libc::rlim_t,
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
            // Many system users have no home.
            Ok(chdir(home.as_c_str()).or_else(|_| chdir(c"/"))?)
        };
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}
