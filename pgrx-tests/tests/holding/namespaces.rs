//! Running a test on a network and with process ids of its own.

use std::{env, thread};

use beehive_tests::{Namespaces, Server, output_of};

/// Runs the calling test again in new namespaces, where it gives `test` a server.
pub fn isolated(test: impl FnOnce(&Server, Namespaces)) {
    if let Some(namespaces) = Namespaces::enter() {
        // The shared template is removed by a watchdog, which would end with the namespace.
        let server = Server::builder().own_initdb(&[]).set("autovacuum", "off");
        return test(&server.start(), namespaces);
    }
    let name = thread::current()
        .name()
        .expect("the test's name")
        .to_owned();
    let probe = Namespaces::command()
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
        Namespaces::command()
            .arg(env::current_exe().expect("the test program"))
            .args(["--exact", &name]),
    );
    assert!(report.contains("1 passed"), "{report}");
}
