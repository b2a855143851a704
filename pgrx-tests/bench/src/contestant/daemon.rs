//! A rival's server, on loopback, with its data in a directory that goes when it does.

use beehive_tests::{Port, Sandbox, Signal, eventually, find_program};

pub struct Daemon {
    sandbox: Sandbox,
    ports: Vec<Port>,
}

impl Daemon {
    /// Starts `program`, and waits until its log says `ready`. The first port is for clients.
    pub fn start(program: &str, arguments: &[&str], ports: Vec<Port>, ready: &str) -> Self {
        let path = find_program(program);
        let path = path.unwrap_or_else(|| panic!("{program} is not installed: use `make bench`"));
        let mut sandbox = Sandbox::new();
        // etcd would take settings, addresses included, from the environment.
        sandbox.spawn(sandbox.command(path).env_clear().args(arguments));
        eventually(&format!("{program} is ready"), || {
            assert!(
                sandbox.is_running(),
                "{program} did not start:\n{}",
                sandbox.log()
            );
            sandbox.log().contains(ready)
        });
        Self { sandbox, ports }
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.sandbox.stop(Signal::SIGKILL);
    }
}
