//! etcd. As in etcd's own client, one lease serves all of a client's locks.

use beehive_tests::Port;

use super::daemon::Daemon;
use super::etcd_messages::*;
use super::{Leases, Locks, Queues};
use crate::client::{Grpc, Stream};

const LEASE_SECONDS: i64 = 30;

pub struct Etcd {
    keep_alive: Stream,
    grpc: Grpc,
    lease: i64,
    /// The key of the last grant, and the store's revision then.
    held: (String, i64),
}

impl Etcd {
    pub fn start() -> Daemon {
        Self::start_cluster(1).remove(0)
    }

    pub fn start_cluster(members: usize) -> Vec<Daemon> {
        let url = |port: &Port| format!("http://127.0.0.1:{}", port.number());
        let ports = Vec::from_iter((0..members).map(|_| [Port::reserve(), Port::reserve()]));
        let member = |[_, peers]: &[Port; 2]| format!("{}={}", peers.number(), url(peers));
        let cluster = Vec::from_iter(ports.iter().map(member)).join(",");
        let launch = |ports: [Port; 2]| {
            let ([clients, peers], name) =
                (ports.each_ref().map(url), ports[1].number().to_string());
            let arguments = [
                ["--name", &name],
                ["--listen-client-urls", &clients],
                ["--advertise-client-urls", &clients],
                ["--listen-peer-urls", &peers],
                ["--initial-advertise-peer-urls", &peers],
                ["--initial-cluster", &cluster],
            ];
            Daemon::launch("etcd", arguments.as_flattened(), ports.into())
        };
        // No member is ready before a majority has started.
        let launched = Vec::from_iter(ports.into_iter().map(launch));
        let ready = |member: Daemon| member.once_it_says("ready to serve client requests");
        launched.into_iter().map(ready).collect()
    }

    /// The member that answers fastest, since the others would pass each request on to it.
    pub fn leader(cluster: &[Daemon]) -> &Daemon {
        let last_term = |member: &&Daemon| {
            let log = member.log();
            let (_, rest) = log.rsplit_once("became leader at term ")?;
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse::<u64>()
                .ok()
        };
        let leader = cluster.iter().max_by_key(last_term);
        leader
            .filter(|it| last_term(it).is_some())
            .expect("etcd has elected a leader")
    }

    pub fn connect(server: &Daemon) -> Self {
        let mut grpc = Grpc::connect(server.port()).expect("etcd listens");
        let request = LeaseGrantRequest { ttl: LEASE_SECONDS };
        let lease: LeaseResponse = grpc.call("/etcdserverpb.Lease/LeaseGrant", &request);
        assert_eq!(lease.ttl, LEASE_SECONDS, "etcd granted another lease");
        Self {
            keep_alive: grpc.open("/etcdserverpb.Lease/LeaseKeepAlive"),
            grpc,
            lease: lease.id,
            held: Default::default(),
        }
    }
}

impl Locks for Etcd {
    /// The lock service cannot try, so this is the usual transaction: create the key if it is absent.
    fn try_lock(&mut self, name: &str) -> bool {
        let request = TxnRequest {
            compare: Compare {
                target: CREATE_REVISION,
                key: name.to_owned(),
                create_revision: 0,
            },
            success: RequestOp {
                put: PutRequest {
                    key: name.to_owned(),
                    lease: self.lease,
                },
            },
        };
        let reply: TxnResponse = self.grpc.call("/etcdserverpb.KV/Txn", &request);
        if reply.succeeded {
            self.held = (name.to_owned(), reply.header.revision);
        }
        reply.succeeded
    }

    fn unlock(&mut self, name: &str) {
        let (key, granted_at) = std::mem::take(&mut self.held);
        let reply: LockResponse = self
            .grpc
            .call("/v3lockpb.Lock/Unlock", &UnlockRequest { key });
        assert!(
            reply.header.revision > granted_at,
            "unlocking {name} changed nothing"
        );
    }

    fn take(&mut self, name: &str) {
        self.wait_for(name);
    }
}

impl Leases for Etcd {
    fn renew(&mut self, name: &str) {
        let request = LeaseKeepAliveRequest { id: self.lease };
        let reply: LeaseResponse = self.grpc.exchange(&mut self.keep_alive, &request);
        assert_eq!(reply.ttl, LEASE_SECONDS, "{name} was lost");
    }
}

impl Queues for Etcd {
    fn wait_for(&mut self, name: &str) -> Option<i64> {
        let request = LockRequest {
            name: name.to_owned(),
            lease: self.lease,
        };
        let reply: LockResponse = self.grpc.call("/v3lockpb.Lock/Lock", &request);
        assert!(reply.key.starts_with(name), "{name} was not granted");
        self.held = (reply.key, reply.header.revision);
        Some(reply.header.revision)
    }
}
