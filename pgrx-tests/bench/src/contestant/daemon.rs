//! A rival's server, on loopback, with its data in a directory that goes when it does.

use beehive_tests::{Port, Sandbox, Signal, eventually, find_program};

pub struct Daemon {
    sandbox: Sandbox,
    ports: Vec<Port>,
}

impl Daemon {
    /// Starts `program`. The first port is for clients.
    pub fn launch(program: &str, arguments: &[&str], ports: Vec<Port>) -> Self {
        let path = find_program(program);
        let path = path.unwrap_or_else(|| panic!("{program} is not installed: use `make bench`"));
        let mut sandbox = Sandbox::new();
        // etcd would take settings, addresses included, from the environment.
        sandbox.spawn(sandbox.command(path).env_clear().args(arguments));
        Self { sandbox, ports }
    }

    /// Waits until its log says `ready`.
    pub fn once_it_says(mut self, ready: &str) -> Self {
        eventually(&format!("the server says \"{ready}\""), || {
            assert!(self.sandbox.is_running(), "it ended:\n{}", self.log());
            self.log().contains(ready)
        });
        self
    }

    pub fn log(&self) -> String {
        self.sandbox.log()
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
