//! Ending the clients' backends, or only their statements.

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Signal, eventually, signal};

use super::{Injector, Servers};
use crate::limits::LONGEST_LEASE;

/// The backends of the clients and the pooler. Patroni's own are left alone.
pub(super) const OTHER_BACKENDS: &str = "SELECT pid FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
    AND application_name NOT LIKE 'Patroni%'";

/// Cancels the statement of about one backend in ten, as a driver's query timeout would.
pub(super) fn cancel_some() -> String {
    format!("SELECT pg_cancel_backend(pid) FROM ({OTHER_BACKENDS}) AS other WHERE random() < 0.1")
}

impl<S: Servers> Injector<'_, S> {
    /// The postmaster answers by ending every connection and recovering from the WAL.
    pub(super) fn kill_backend(&mut self) {
        let mut witness = self.database().connect();
        eventually("the server notices a killed backend", || {
            let Ok(pids) = witness.try_rows(OTHER_BACKENDS) else {
                return true;
            };
            if let Some(pid) = self.rng.choice(pids) {
                signal(pid.parse().expect("a pid"), Signal::SIGKILL);
            }
            false
        });
    }

    pub(super) fn terminate_backends(&mut self) {
        let mut admin = self.database().connect();
        for pid in admin.rows(OTHER_BACKENDS) {
            if self.rng.bool() {
                admin.run(&format!("SELECT pg_terminate_backend({pid})"));
            }
        }
    }

    pub(super) fn cancel_queries(&mut self) {
        let mut admin = self.database().connect();
        self.while_cancelling(|| admin.run(&cancel_some()));
    }

    /// Gives every connection a few milliseconds for this timeout, and takes it away again.
    pub(super) fn time_out(&mut self, setting: &str) {
        let (mut admin, ms) = (self.database().connect(), self.rng.u8(1..=20));
        admin.run(&format!("SET {setting} = 0"));
        admin.run(&format!("ALTER SYSTEM SET {setting} = {ms}"));
        admin.run("SELECT pg_reload_conf()");
        self.while_cancelling(|| ());
        admin.run(&format!("ALTER SYSTEM RESET {setting}"));
        admin.run("SELECT pg_reload_conf()");
        admin.wait_until(&format!(
            "SELECT reset_val = '0' FROM pg_settings WHERE name = '{setting}'"
        ));
    }

    /// Repeats `step` for a lease, and until some call has been cancelled.
    fn while_cancelling(&self, mut step: impl FnMut()) {
        let world = self.world;
        let (before, end) = (world.cancellations(), world.now() + LONGEST_LEASE);
        while world.now() < end || world.cancellations() == before {
            step();
            sleep(Duration::from_millis(2));
        }
    }
}
