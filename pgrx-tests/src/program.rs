//! Finding, running and signalling other programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The `bin` directory of the PostgreSQL under test.
pub fn pg_bin() -> PathBuf {
    env::var_os("BEEHIVE_PG_BIN")
        .expect("BEEHIVE_PG_BIN must name a PostgreSQL with beehive installed: use `make test`")
        .into()
}

/// Finds a program on the `PATH`, or in the `sbin` directories that a user's `PATH` leaves out.
pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

/// Runs a command that must succeed, and returns what it printed, less the last newline.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("could not run {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.trim_end_matches('\n').to_owned()
}

/// Signals a process that the test started. False if it has gone.
pub fn signal(pid: i32, signal: Signal) -> bool {
    assert!(pid > 1, "{pid} is not the id of one of our processes");
    kill(Pid::from_raw(pid), signal).is_ok()
}

/// A command that the developer's own `PG*` variables cannot send to another server.
pub(crate) fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
    command.env("LC_ALL", "C");
    command
}

/// The live children of a process.
pub(crate) fn children_of(parent: i32) -> Vec<i32> {
    let processes = fs::read_dir("/proc").expect("/proc lists the processes");
    processes
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| parent_if_alive(pid) == Some(parent))
        .collect()
}

/// The parent of a process, unless it has ended. A zombie has ended.
pub(crate) fn parent_if_alive(pid: i32) -> Option<i32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}
