//! Running a test on a network and with process ids of its own.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use beehive_tests::{Server, find_program, output_of};
use nix::unistd::Uid;

/// Set for the inner run, to the namespaces that the outer one is in.
const OUTER: &str = "BEEHIVE_TEST_OUTER_NAMESPACES";

fn namespaces() -> [String; 2] {
    ["net", "pid"].map(|kind| {
        let link = fs::read_link(format!("/proc/self/ns/{kind}")).expect("a namespace");
        link.display().to_string()
    })
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !Uid::effective().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.args(["--net", "--pid", "--mount-proc", "--kill-child"]);
    command
}

/// A program that the test cannot do without.
pub fn tool(name: &str) -> PathBuf {
    find_program(name).unwrap_or_else(|| panic!("{name} is installed"))
}

/// Runs the calling test again in new namespaces, where it gives `test` a server. There it can
/// filter packets and choose pids without touching the machine's.
pub fn isolated(test: impl FnOnce(&Server)) {
    if let Ok(outer) = env::var(OUTER) {
        assert!(
            namespaces().iter().all(|own| !outer.contains(own)),
            "not isolated"
        );
        output_of(Command::new(tool("ip")).args(["link", "set", "lo", "up"]));
        // The shared template is removed by a watchdog, which would end with the namespace.
        return test(
            &Server::builder()
                .own_initdb(&[])
                .set("autovacuum", "off")
                .start(),
        );
    }
    let name = thread::current()
        .name()
        .expect("the test's name")
        .to_owned();
    let probe = unshare()
        .arg("true")
        .output()
        .expect("unshare is installed");
    if !probe.status.success() {
        let reason = String::from_utf8_lossy(&probe.stderr);
        // Written past the harness's capture, so that the reason shows although the test passes.
        let notice = format!("skipping {name}, which needs namespaces: {reason}");
        return std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes())
            .expect("write");
    }
    let report = output_of(
        unshare()
            .arg(env::current_exe().expect("the test program"))
            .args(["--exact", &name])
            .env(OUTER, namespaces().join(" ")),
    );
    assert!(report.contains("1 passed"), "{report}");
}
