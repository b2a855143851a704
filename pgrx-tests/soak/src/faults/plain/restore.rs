//! Moving the clients to a new server that was restored from a dump.

use std::thread::sleep;

use beehive_tests::output_of;

use super::{Cluster, Injector};
use crate::history::Effect;

impl Injector<'_, Cluster> {
    /// The old server runs on during the restore, so the dump is out of date. As the manual asks,
    /// the longest lease passes between the old server's stop and the new one's first client.
    pub(super) fn restore(&mut self) {
        let new = self.world.make_room_for(|| self.cluster.empty_successor());
        let dump = new.server.sandbox().dir().join("dump");
        self.effects.push(Effect::LostCommits {
            server: self.cluster.site.number,
            since: self.world.now(),
        });
        let mut pg_dump = self.database().program("pg_dump");
        pg_dump.args(["--format=custom", "--compress=0", "--no-sync", "--file"]);
        self.world.make_room_for(|| output_of(pg_dump.arg(&dump)));
        let mut pg_restore = new.server.program("pg_restore");
        pg_restore.arg("--dbname=postgres").arg(&dump);
        self.world.make_room_for(|| output_of(&mut pg_restore));

        self.cluster.site.server.stop_immediately();
        sleep(self.world.longest_lease());
        self.world.announce(new.address());
        self.cluster.replace(new);
    }
}
