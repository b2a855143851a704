//! Taking the server from the released beehive to the checkout's.

use std::thread::sleep;

use super::{Cluster, Injector};
use crate::history::Effect;
use crate::limits::LONGEST_LEASE;

impl Injector<'_, Cluster> {
    /// Installs the new files, lets the clients run on, and updates the extension. The update is
    /// kept from committing for longer than any lease, so that every holder needs the grace.
    pub(super) fn upgrade(&mut self) {
        self.cluster.install_current();
        sleep(LONGEST_LEASE * 2);

        let mut admin = self.cluster.site.server.connect();
        admin.run("BEGIN; ALTER EXTENSION beehive UPDATE");
        let down = self.world.now();
        sleep(LONGEST_LEASE);
        let up = self.world.now();
        admin.run("COMMIT");
        let server = self.cluster.site.number;
        self.effects.push(Effect::Outage { server, down, up });
    }
}
