//! Finding and ending every descendant of this process.
//!
//! A process group does not hold them all, since any process can leave its group. On Linux a
//! "subreaper" becomes the parent of its orphaned descendants, so that none can leave its tree,
//! and /proc shows that tree. Other systems have neither, and there only children are known.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

/// How soon to look again for processes that were forked while the others were being killed.
pub const KILL_INTERVAL: Duration = Duration::from_millis(10);

/// The children that this process has started, and will wait for. Any other is an orphan.
static STARTED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn started() -> MutexGuard<'static, Vec<Pid>> {
    STARTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Starts a child that is not taken for an orphan. No other is started meanwhile.
pub fn start(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Child> {
    let mut started = started();
    spawn().inspect(|child| started.push(pid_of(child)))
}

/// Waits for a child of [`start`].
pub fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    let status = child.wait();
    started().retain(|pid| *pid != pid_of(child));
    status
}

/// On Linux this is the running version, even after an upgrade has replaced the file.
pub fn this_program() -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    }
}

/// Collects the orphans that have ended, such as those that sendmail leaves to deliver its mail.
pub fn collect_orphans() {
    let started = started();
    loop {
        // SAFETY: zeroes are a valid `siginfo_t`, which the call fills in if a child has ended.
        let pid = Pid::from_raw(unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let only_look = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
            libc::waitid(libc::P_ALL, 0, &raw mut info, only_look);
            info.si_pid()
        });
        if pid.as_raw() == 0 || started.contains(&pid) {
            return;
        }
        let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
    }
}

/// Makes this process the parent of any descendant whose own parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

/// The descendants of this process, parents before their children. Leaves out the children that
/// are `spared`, and their descendants.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|it| it.parse().ok())
            && let Ok(stat) = fs::read(entry.path().join("stat"))
            && let Some(parent) = parent_in(&String::from_utf8_lossy(&stat))
        {
            children.entry(parent).or_default().push(Pid::from_raw(pid));
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    found.retain(|child| !spared.contains(child));
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Reads `pid (name) state parent …`, in which the name may itself have spaces and parentheses.
fn parent_in(stat: &str) -> Option<Pid> {
    let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
    parent.parse().ok().map(Pid::from_raw)
}

/// Collects the children that have ended, and passes on the exit code that a shell would report for
/// each. Returns whether any child is left.
pub fn reap(mut ended: impl FnMut(Pid, u8)) -> bool {
    loop {
        let mut status = 0;
        // nix's `waitpid` would collect a child that a real-time signal ended, and lose its id.
        // SAFETY: `status` is a place for the call to write to.
        match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) } {
            ..0 => return false,
            0 => return true,
            pid if libc::WIFSIGNALED(status) => {
                ended(Pid::from_raw(pid), 128 + libc::WTERMSIG(status) as u8);
            }
            pid => ended(Pid::from_raw(pid), libc::WEXITSTATUS(status) as u8),
        }
    }
}

/// Kills and collects the orphans and their descendants, and returns whether there were any. One that
/// forks meanwhile cannot hide, since a child stays in /proc until it is collected here.
pub fn kill_orphans() -> bool {
    let started = started();
    let doomed = descendants(&started);
    for pid in &doomed {
        let _ = kill(*pid, Signal::SIGKILL);
        let _ = waitpid(*pid, Some(WaitPidFlag::WNOHANG));
    }
    !doomed.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_is_not_mistaken_for_the_fields_after_it() {
        let parent = parent_in("812 (a) S 1 (b) R 77 812 812 0 -1");
        assert_eq!(parent, Some(Pid::from_raw(77)));
    }
}
