//! Replacing the primary by a standby.

use std::fs::{self, File};
use std::io;
use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Replication, Server};

use super::{Cluster, Injector};
use crate::history::{Effect, Pause};
use crate::limits::{AFTERMATH, LONGEST_LEASE, SHORTEST_LEASE};

impl Injector<'_, Cluster> {
    /// Promotes a synchronous standby, and leaves the old primary answering for over a lease.
    pub(super) fn fail_over_synchronously(&mut self) {
        let lease = self.world.longest_lease();
        let standby =
            (self.world).make_room_for(|| self.cluster.standby(Replication::Synchronous, lease));
        let old = &self.cluster.site.server;
        // It is the checkpointer that makes commits wait, and this shows that it has been told to.
        old.connect().run("CHECKPOINT");
        standby.server.catch_up_with(old);
        sleep(SHORTEST_LEASE);

        // Clients that follow leave now, or they would all be stuck in a commit with the others.
        self.world.announce(standby.address());
        sleep(SHORTEST_LEASE / 10);
        self.effects.push(Effect::Promotion {
            server: self.cluster.site.number,
            at: self.world.now(),
        });
        standby.server.promote();
        sleep(lease + SHORTEST_LEASE);
        self.cluster.site.server.stop_immediately();
        self.cluster.replace(standby);
    }

    /// Cuts a standby off, lets the primary run on and crash, and promotes the standby.
    pub(super) fn fail_over_lagging(&mut self) {
        let lease = self.world.longest_lease();
        let standby =
            (self.world).make_room_for(|| self.cluster.standby(Replication::Asynchronous, lease));
        self.effects.push(Effect::LostCommits {
            server: self.cluster.site.number,
            since: self.replicate(),
        });
        standby.server.configure("primary_conninfo", "");
        standby.server.reload();
        let cut_off = "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)";
        standby.server.connect().wait_until(cut_off);
        self.pause(SHORTEST_LEASE, LONGEST_LEASE);

        self.cluster.site.server.stop_immediately();
        let from = self.world.now();
        standby.server.promote();
        self.redate_timelines(&standby.server)
            .expect("pg_wal can be written");
        self.effects.push(Effect::Pause(Pause {
            server: standby.number,
            from,
            until: from + lease,
            over: self.world.now() + lease + AFTERMATH,
        }));
        self.world.announce(standby.address());
        self.cluster.replace(standby);
    }

    /// beehive dates a promotion by the timeline's history file. Stepping the real clock would have
    /// moved that date too, but the kernel knows nothing of the fake one.
    fn redate_timelines(&self, server: &Server) -> io::Result<()> {
        let ahead = Duration::from_secs(self.cluster.clock.offset_seconds().unsigned_abs());
        for entry in fs::read_dir(server.data_dir().join("pg_wal"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|end| end == "history") {
                let file = File::open(path)?;
                file.set_modified(file.metadata()?.modified()? + ahead)?;
            }
        }
        Ok(())
    }
}
