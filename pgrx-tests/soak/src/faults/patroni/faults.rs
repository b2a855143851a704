//! Switchovers, kills, freezes and partitions. The soak does the harm, and Patroni answers it.

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Database, Port, eventually, eventually_some};

use super::member::{Member, PEERS};
use super::{NAMES, Patroni};
use crate::faults::backends::cancel_some;
use crate::faults::promotion::Expected;
use crate::faults::{Injector, Servers};
use crate::history::{Effect, FaultKind, Time};
use crate::limits::LONGEST_LEASE;

/// The pause between two looks at the members, each of which costs them a connection.
const POLL: Duration = Duration::from_millis(50);

/// How long an old primary is left as it is once its successor has opened.
const SIDE_BY_SIDE: Duration = LONGEST_LEASE.saturating_mul(4);

/// One pause, in which some of a server's clients lose patience. A commit that waits for a standby
/// which will never answer is the one that must not be reported as a success.
fn time_out_some(database: &Database) {
    // Patroni may be stopping the server.
    let _ = (database.try_connect()).and_then(|mut conn| conn.try_rows(&cancel_some()));
    sleep(POLL);
}

impl Injector<'_, Patroni> {
    pub(super) fn inject_into_patroni(&mut self, kind: FaultKind) {
        self.wait_for_successor();
        let (old, start) = (self.cluster.leader, self.world.now());
        let is_asynchronous = !self.cluster.is_synchronous;
        match kind {
            FaultKind::Switchover if is_asynchronous => self.switch_over_asynchronously(),
            FaultKind::KillPostgres if is_asynchronous => self.kill_asynchronous_postgres(),
            FaultKind::KillPrimary if is_asynchronous => self.kill_asynchronous_primary(),
            FaultKind::Switchover => self.switch_over(),
            FaultKind::KillPostgres => {
                self.member(old).kill_postgres();
                self.outage(&Vec::from_iter(0..NAMES.len()));
            }
            FaultKind::KillPrimary => {
                self.member(old).kill();
                self.outage(&self.cluster.standbys());
                self.member(old).start();
            }
            FaultKind::FreezePrimary => {
                self.member(old).freeze();
                self.outage(&self.cluster.standbys());
                sleep(SIDE_BY_SIDE);
                self.member(old).thaw();
            }
            FaultKind::FreezePatroni => {
                self.member(old).freeze_patroni();
                self.fail_over_beside_old_primary(start);
                self.member(old).thaw();
            }
            FaultKind::PartitionPrimary => self.partition(
                |old| vec![&old.port, &old.api_port, &old.etcd_port],
                |injector| injector.fail_over_beside_old_primary(start),
            ),
            FaultKind::PartitionEtcd => self.partition(
                |old| vec![&old.etcd_port],
                |injector| injector.fail_over_beside_old_primary(start),
            ),
            FaultKind::PartitionStandbys => self.partition(|old| vec![&old.port], Self::run_alone),
            FaultKind::KillStandby => self.lose_standby(Member::kill, Member::start),
            FaultKind::FreezeStandby => self.lose_standby(|it| it.freeze(), |it| it.thaw()),
            _ => unreachable!("{kind} has another scope"),
        }
    }

    fn member(&mut self, index: usize) -> &mut Member {
        &mut self.cluster.members[index]
    }

    /// Waits until the leader's Patroni has begun and finished a round with both standbys in place.
    ///
    /// A round that began while they were away, as after a crash, may yet strike the synchronous
    /// standby from etcd. If the leader were lost just then, Patroni would rightly promote nobody.
    fn wait_for_successor(&self) {
        let cluster = &*self.cluster;
        cluster.settle();
        let before = cluster.leader().rounds_led();
        eventually("the leader's Patroni has made a whole round", || {
            sleep(POLL);
            cluster.leader().rounds_led() >= before + 2
        });
        cluster.settle();
    }

    /// Waits until one of `candidates` takes writes, and sends the clients there. None did at
    /// `closed`. Returns the last moment at which that was known to be still so.
    fn follow(&mut self, candidates: &[usize], mut closed: Time, meanwhile: impl Fn()) -> Time {
        let (world, cluster) = (self.world, &mut *self.cluster);
        let leader = eventually_some("a member takes writes", || {
            meanwhile();
            let (tried, mut candidates) = (world.now(), candidates.iter().copied());
            let found = candidates.find(|&index| cluster.members[index].takes_writes());
            closed = if found.is_none() { tried } else { closed };
            found
        });
        if leader != cluster.leader {
            let (server, at) = (cluster.number, closed);
            self.effects.push(Effect::Promotion { server, at });
            (cluster.leader, cluster.number) = (leader, server + 1);
            world.announce(cluster.primary());
        }
        closed
    }

    fn switch_over(&mut self) {
        let start = self.world.now();
        eventually("Patroni switches over", || {
            self.cluster.leader().switch_over()
        });
        self.follow(&self.cluster.standbys(), start, || ());
    }

    /// The old primary stops in good order, so its successor may lack nothing.
    fn switch_over_asynchronously(&mut self) {
        self.fill_offices();
        self.replicate();
        let from = self.world.now();
        self.switch_over();
        self.sit_out_pause(Expected::Short, from);
    }

    /// Both standbys miss the last grants.
    fn kill_asynchronous_primary(&mut self) {
        let old = self.cluster.leader;
        self.fill_offices();
        self.note_lost_commits();
        self.stop_senders();
        let missed = self.fill_offices();
        self.member(old).kill();
        let from = self.world.now();
        self.follow(&self.cluster.standbys(), from, || sleep(POLL));
        self.member(old).start();
        self.sit_out_pause(Expected::Short, from);
        self.refill_offices(&missed, from);
    }

    /// Patroni starts the server again, as a primary or as a standby that it then promotes. If that
    /// takes too long, it promotes another member.
    fn kill_asynchronous_postgres(&mut self) {
        let server = self.cluster.number;
        self.fill_offices();
        let since = self.replicate();
        self.cluster.leader().kill_postgres();
        let down = self.world.now();
        let up = self.follow(&Vec::from_iter(0..NAMES.len()), down, || sleep(POLL));
        self.effects.push(if self.cluster.number == server {
            Effect::Outage { server, down, up }
        } else {
            Effect::LostCommits { server, since }
        });
        self.sit_out_pause(Expected::Any, down);
    }

    /// The primary has just stopped. Its holders are owed the grace by whichever member opens next.
    fn outage(&mut self, candidates: &[usize]) {
        let (server, down) = (self.cluster.number, self.world.now());
        let up = self.follow(candidates, down, || sleep(POLL));
        self.effects.push(Effect::Outage { server, down, up });
    }

    /// A standby is promoted while the old primary can still be reached by its clients.
    fn fail_over_beside_old_primary(&mut self, start: Time) {
        let old = self.database();
        self.follow(&self.cluster.standbys(), start, || time_out_some(&old));
        self.time_out_for_a_while(&old);
    }

    fn time_out_for_a_while(&self, database: &Database) {
        let end = self.world.now() + SIDE_BY_SIDE;
        while self.world.now() < end {
            time_out_some(database);
        }
    }

    /// Drops the other members' and etcd's packets to and from these ports of the leader.
    fn partition(&mut self, ports: fn(&Member) -> Vec<&Port>, meanwhile: impl FnOnce(&mut Self)) {
        let network = self.cluster.network;
        for port in ports(self.cluster.leader()) {
            network.cut_off(PEERS, port.number());
        }
        meanwhile(self);
        network.heal();
    }

    /// Waits until the leader has given up on both standbys, and Patroni has had time to react.
    fn run_alone(&mut self) {
        let database = self.database();
        let mut admin = database.connect();
        eventually("the leader has no standby", || {
            time_out_some(&database);
            admin.is("SELECT NOT EXISTS (SELECT FROM pg_stat_replication)")
        });
        self.time_out_for_a_while(&database);
    }

    /// Takes the synchronous standby away until Patroni has put the other in its place.
    fn lose_standby(&mut self, stop: fn(&mut Member), resume: fn(&mut Member)) {
        let lost = eventually_some("a standby is next", || self.cluster.successor_among(2));
        stop(self.member(lost));
        let (database, mut other) = (self.database(), self.cluster.standbys());
        other.retain(|&index| index != lost);
        eventually("the other standby has taken its place", || {
            time_out_some(&database);
            self.cluster.successor_among(1) == Some(other[0])
        });
        resume(self.member(lost));
    }
}
