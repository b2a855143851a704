//! A standby that lags, stalls or stops, and its promotion once the primary has been killed.

use beehive_tests::{Signal, signal};

use super::Pair;
use crate::faults::Injector;
use crate::faults::promotion::Expected;
use crate::history::{Lock, Time};

/// How far the replay of a lagging standby is behind.
const REPLAY_DELAY: &str = "5s";

impl Injector<'_, Pair> {
    /// Locks must go on changing hands while the standby gets nothing.
    pub(super) fn stall_standby(&mut self) {
        let senders = self.stop_senders();
        self.world
            .recovers(*self.early_end.insert(self.world.now()));
        for pid in senders {
            signal(pid, Signal::SIGCONT);
        }
    }

    /// Locks must go on changing hands while the standby is down.
    pub(super) fn restart_standby(&mut self) {
        self.cluster.standby().stop_immediately();
        self.world
            .recovers(*self.early_end.insert(self.world.now()));
        self.cluster.standby().start();
    }

    /// The standby streams to the end, but has yet to replay the last grants when it is promoted.
    pub(super) fn promote_lagging(&mut self) {
        self.fill_known_offices();
        let standby = self.cluster.standby();
        standby.configure("recovery_min_apply_delay", REPLAY_DELAY);
        standby.reload();
        self.fill_offices();
        self.note_lost_commits();
        self.cluster.primary.server.kill();
        let from = self.promote();
        self.sit_out_pause(Expected::Short, from);
    }

    pub(super) fn promote_stalled(&mut self) {
        let missed = self.kill_primary_of_stalled_standby();
        let from = self.promote();
        self.sit_out_pause(Expected::Short, from);
        self.refill_offices(&missed, from);
    }

    /// The standby is down during the last grants, and starts again only after the kill.
    pub(super) fn promote_stopped(&mut self) {
        self.fill_known_offices();
        self.note_lost_commits();
        self.cluster.standby().stop();
        let missed = self.fill_offices();
        self.cluster.primary.server.kill();
        self.cluster.standby().start();
        let from = self.promote();
        self.sit_out_pause(Expected::Long, from);
        self.refill_offices(&missed, from);
    }

    /// The new primary is killed during its pause, while the first one's last leases still run.
    pub(super) fn promote_twice(&mut self) {
        let missed = self.kill_primary_of_stalled_standby();
        let first = self.promote();
        self.world.make_room_for(|| self.cluster.add_standby());
        self.note_lost_commits();
        self.cluster.primary.server.kill();
        self.note_pause(Expected::Short, first);
        let second = self.promote();
        self.sit_out_pause(Expected::ShortOrLong, second);
        self.refill_offices(&missed, first);
    }

    /// Fills offices, and waits until the standby has replayed their grants.
    fn fill_known_offices(&mut self) {
        self.fill_offices();
        let Pair {
            primary, standby, ..
        } = &*self.cluster;
        let standby = standby.as_ref().expect("a standby");
        standby.catch_up_with(&primary.server);
    }

    /// Returns the offices whose grants the standby has missed.
    fn kill_primary_of_stalled_standby(&mut self) -> Vec<Lock> {
        self.fill_known_offices();
        self.note_lost_commits();
        self.stop_senders();
        let missed = self.fill_offices();
        self.cluster.primary.server.kill();
        missed
    }

    /// Promotes the standby, and returns a moment just before that.
    fn promote(&mut self) -> Time {
        let from = self.world.now();
        self.cluster.standby().promote();
        self.cluster.replace_primary(self.world);
        from
    }
}
