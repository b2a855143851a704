//! A one-member etcd. As in etcd's own client, one lease serves all of a client's locks.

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
        let ports = [Port::reserve(), Port::reserve()];
        let [clients, peers] = ports
            .each_ref()
            .map(|port| format!("http://127.0.0.1:{}", port.number()));
        let arguments = [
            ["--listen-client-urls", &clients],
            ["--advertise-client-urls", &clients],
            ["--listen-peer-urls", &peers],
            ["--initial-advertise-peer-urls", &peers],
            ["--initial-cluster", &format!("default={peers}")],
        ];
        let ready = "ready to serve client requests";
        Daemon::start("etcd", arguments.as_flattened(), ports.into(), ready)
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
