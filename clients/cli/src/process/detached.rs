//! Running a program that holds no lock, and that may outlive `beehive` or start a daemon.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd::{ForkResult, fork, setsid};

use super::program::{Output, Program};
use super::{family, mail};
use crate::exit::{Outcome, say};

/// Call this before any warden is started, since from then on this process adopts its orphans.
pub fn start(program: &Program) -> io::Result<()> {
    let mut command = Command::new(family::this_program()?);
    command
        .arg0("cron-reboot")
        .arg("detach")
        .stdin(Stdio::piped());
    let mut child = command.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(&serde_json::to_vec(program)?)?;
    }
    child.wait().map(drop)
}

/// The process that [`start`] starts. It leaves an orphan to run the program and relay its output.
pub fn serve() -> Outcome {
    let program: Program = serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    // SAFETY: this process has only one thread so far.
    if let ForkResult::Child = unsafe { fork() }.map_err(io::Error::from)?
        && let (Some(isolation), Output::Relay(relay)) = (program.isolation, program.output)
    {
        let _ = setsid();
        let job = relay.job.clone();
        let (mut output, writer) = io::pipe()?;
        let mut command = Command::new(&program.command[0]);
        command.args(&program.command[1..]);
        command.stdout(writer.try_clone()?).stderr(writer);
        isolation.apply(&mut command)?;
        let child = command.spawn();
        drop(command);
        let (relay, mut buffer) = (relay.start(), [0; 8192]);
        while let Ok(count @ 1..) = output.read(&mut buffer) {
            relay.write(&buffer[..count]);
        }
        let status = child.and_then(|mut it| it.wait());
        relay.finish(status.as_ref().is_ok_and(|it| it.success()));
        match status {
            Ok(status) if status.success() => {}
            Ok(status) => say(format_args!("\"{job}\" ended with {status}")),
            Err(error) => say(format_args!("cannot run \"{job}\": {error}")),
        }
        mail::await_last();
    }
    Ok(0)
}
