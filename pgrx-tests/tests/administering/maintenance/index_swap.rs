//! The moment at which REINDEX CONCURRENTLY has committed its swap of two indexes, and has not yet
//! told the other backends. A debugger holds it there.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use beehive_tests::{Locks, Server, start};

const INDEX: &str = "beehive_private.entries_by_name";
const ATTACHED: &str = "attached";

#[test]
fn a_call_that_knew_the_old_index_by_name_finds_the_new_one() {
    let (_server, db) = start(Server::builder());
    assert!(db.node("a").tries("held"));
    let (mut admin, mut watcher, mut b) = (db.connect(), db.connect(), db.node("b"));
    b.run(&format!("SELECT '{INDEX}'::regclass"));

    let commands = [
        "handle all nostop noprint pass",
        "tbreak index_concurrently_swap",
        &format!("shell echo {ATTACHED}"),
        "continue",
        "tbreak AtEOXact_Inval",
        "continue",
        // Until its input is closed.
        "shell cat",
    ];
    let mut debugger = Command::new("gdb")
        .args(["-nx", "-batch", "-iex", "set auto-solib-add off", "-p"])
        .arg(admin.pid().to_string())
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .expect("gdb runs");
    let mut printed = BufReader::new(debugger.stdout.take().expect("a pipe")).lines();
    let setting_up = printed.by_ref().map_while(Result::ok);
    let setting_up = Vec::from_iter(setting_up.take_while(|line| line != ATTACHED));

    thread::scope(|scope| {
        let _input = debugger.stdin.take();
        if !setting_up.concat().contains("Temporary breakpoint 1 at") {
            assert!(!nix::unistd::geteuid().is_root(), "{setting_up:?}");
            return eprintln!("skipped: this user may not debug the server");
        }
        scope.spawn(|| admin.run(&format!("REINDEX INDEX CONCURRENTLY {INDEX}")));
        watcher.wait_until("SELECT count(*) = 1 FROM pg_class WHERE relname ~ '_ccold$'");
        assert!(!b.tries("held"));
        assert!(b.tries("free"));
    });
    debugger.wait().expect("gdb ends");
    assert!(!db.node("c").tries("free"));
}
