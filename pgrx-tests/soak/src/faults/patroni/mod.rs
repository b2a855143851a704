//! The set-up in which Patroni runs three servers, and decides through etcd which is the primary.

mod faults;
mod member;

use beehive_tests::{Namespaces, Port, Replication, Sandbox, eventually};

use self::member::{Member, PEERS, daemon};
use super::site::{self, Entrance, FIRST_LIMIT, SCHEMA, Settings};
use super::{Injector, Servers};
use crate::history::{FaultKind, Scope};
use crate::world::Primary;

const NAMES: [&str; 3] = ["member_a", "member_b", "member_c"];

const SETTINGS: [(&str, &str); 8] = [
    ("unix_socket_directories", ""),
    ("timezone", "UTC"),
    // Enough for a member that has lost its slot, and no more, since pg_rewind copies all of it.
    ("wal_keep_size", "128MB"),
    ("max_wal_size", "128MB"),
    // A primary gives up on a frozen standby within the patience of the clients.
    ("wal_sender_timeout", "5s"),
    ("wal_receiver_timeout", "5s"),
    ("wal_retrieve_retry_interval", "500ms"),
    // This kind goes with the namespace, whereas a killed server's POSIX segments would stay.
    ("dynamic_shared_memory_type", "sysv"),
];

pub struct Patroni {
    members: [Member; 3],
    entrances: [Entrance; 3],
    /// The index of the member that clients are sent to.
    leader: usize,
    /// How many leaders came before it.
    number: u16,
    is_synchronous: bool,
    network: Namespaces,
    _etcd: (Sandbox, Port),
}

impl Patroni {
    /// Synchronous replication is Patroni's strict synchronous mode.
    pub fn start(network: Namespaces, replication: Replication, overrides: &Settings) -> Self {
        let is_synchronous = replication == Replication::Synchronous;
        let settings = [site::settings(replication, &SETTINGS), overrides.clone()].concat();
        let mut members = NAMES.map(|name| Member::new(name, is_synchronous, &settings));
        let etcd = start_etcd(&members);
        members[0].start();
        eventually("the first member leads", || members[0].is("primary"));
        members[1..].iter_mut().for_each(Member::start);
        let cluster = Self {
            entrances: members.each_ref().map(|member| {
                eventually("the member is up", || member.is("health"));
                Entrance::to(member.database.clone())
            }),
            members,
            leader: 0,
            number: 0,
            is_synchronous,
            network,
            _etcd: etcd,
        };
        cluster.settle();
        let mut admin = cluster.leader().database.connect();
        admin.run(SCHEMA);
        admin.run(FIRST_LIMIT);
        cluster
    }

    fn leader(&self) -> &Member {
        &self.members[self.leader]
    }

    fn standbys(&self) -> Vec<usize> {
        Vec::from_iter((0..NAMES.len()).filter(|&index| index != self.leader))
    }

    /// The standby that Patroni would promote, if the leader streams to exactly this many.
    /// In synchronous mode, both the leader's server and Patroni must call it synchronous.
    fn successor_among(&self, count: usize) -> Option<usize> {
        let streaming = "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming'
                         ORDER BY sync_state <> 'sync'";
        let mut conn = self.leader().database.try_connect().ok()?;
        let names = (conn.try_rows(streaming).ok()).filter(|names| names.len() == count)?;
        let first = NAMES.iter().position(|name| *name == names[0])?;
        (!self.is_synchronous || self.members[first].is("synchronous")).then_some(first)
    }
}

impl Servers for Patroni {
    const SCOPE: Scope = Scope::Patroni;

    fn can_have(&self, kind: FaultKind) -> bool {
        kind.fits(Self::SCOPE) && (self.is_synchronous || !kind.leaves_two_primaries())
    }

    fn primary(&self) -> Primary {
        self.entrances[self.leader].as_primary(self.number)
    }

    fn inject(injector: &mut Injector<Self>, kind: FaultKind) {
        injector.inject_into_patroni(kind);
    }

    fn crashes(&self) -> Vec<String> {
        let logs = self.members.each_ref().map(Member::log);
        logs.iter().flat_map(|log| site::crashes_in(log)).collect()
    }

    fn settle(&self) {
        eventually("the leader has both its standbys", || {
            self.leader().is("primary") && self.successor_among(2).is_some()
        });
    }
}

/// One node of etcd, with a port for each member so that one member can be cut off from it.
fn start_etcd(members: &[Member]) -> (Sandbox, Port) {
    let (mut sandbox, peer_port) = (Sandbox::new(), Port::reserve());
    let url = |port: &Port| format!("http://{PEERS}:{}", port.number());
    let clients = Vec::from_iter(members.iter().map(|member| url(&member.etcd_port))).join(",");
    let peer = url(&peer_port);
    let mut etcd = daemon(&sandbox, "etcd");
    etcd.args(["--data-dir=data", "--unsafe-no-fsync", "--enable-v2"]);
    etcd.args([
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ]);
    sandbox.spawn_as_it_is(&mut etcd);
    eventually("etcd is ready", || {
        assert!(sandbox.is_running(), "etcd ended:\n{}", sandbox.log());
        sandbox.log().contains("ready to serve client requests")
    });
    (sandbox, peer_port)
}
