//! A network and process ids of a program's own, where it can drop packets and choose pids without
//! touching the machine's.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use nix::unistd::Uid;

use crate::{find_program, output_of};

/// Set for the inner program, to the namespaces that the outer one is in.
const OUTER: &str = "BEEHIVE_TEST_OUTER_NAMESPACES";

fn current() -> [String; 2] {
    ["net", "pid"].map(|kind| {
        let link = fs::read_link(format!("/proc/self/ns/{kind}")).expect("a namespace");
        link.display().to_string()
    })
}

fn tool(name: &str) -> PathBuf {
    find_program(name).unwrap_or_else(|| panic!("{name} is installed"))
}

/// Proof that this process runs in the namespaces that [`Namespaces::command`] made.
#[derive(Clone, Copy)]
pub struct Namespaces(());

impl Namespaces {
    /// A command that runs the program in its arguments in new namespaces. When that program ends,
    /// so does all that it started, and their System V shared memory is freed.
    pub fn command() -> Command {
        let mut command = Command::new("unshare");
        if !Uid::effective().is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args(["--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]);
        // The shell stays as process 1, which must reap orphans such as Patroni's postmasters.
        command.args(["sh", "-c", r#""$@"; exit"#, "sh"]);
        command.env(OUTER, current().join(" "));
        command
    }

    /// Brings loopback up if this process was started by [`Self::command`], and else gives none.
    pub fn enter() -> Option<Self> {
        let outer = env::var(OUTER).ok()?;
        let is_isolated = current().iter().all(|own| !outer.contains(own));
        assert!(is_isolated, "not isolated");
        output_of(Command::new(tool("ip")).args(["link", "set", "lo", "up"]));
        Some(Self(()))
    }

    /// Drops every packet to and from a TCP port, on arrival, so that the sender is told nothing.
    pub fn cut_off(self, address: &str, port: u16) {
        output_of(Command::new(tool("nft")).arg(format!(
            "add table ip cut;
             add chain ip cut input {{ type filter hook input priority 0; }};
             add rule ip cut input ip saddr {address} tcp sport {port} drop;
             add rule ip cut input ip daddr {address} tcp dport {port} drop"
        )));
    }

    /// Undoes every [`Self::cut_off`].
    pub fn heal(self) {
        output_of(Command::new(tool("nft")).arg("delete table ip cut"));
    }
}
