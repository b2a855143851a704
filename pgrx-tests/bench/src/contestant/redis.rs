//! Redis, flushing before each reply, with the usual `SET NX PX` and compare-first scripts.

use beehive_tests::Port;

use super::daemon::Daemon;
use super::{Leases, Locks, fresh};
use crate::client::Resp;

const RENEW: &str = "if redis.call('get', KEYS[1]) == ARGV[1]
    then return redis.call('pexpire', KEYS[1], 30000) else return 0 end";
const UNLOCK: &str = "if redis.call('get', KEYS[1]) == ARGV[1]
    then return redis.call('del', KEYS[1]) else return 0 end";

pub struct Redis {
    resp: Resp,
    holder: String,
    renew_sha: String,
    unlock_sha: String,
}

impl Redis {
    pub fn start() -> Daemon {
        let port = Port::reserve();
        let arguments = [
            ["--bind", "127.0.0.1"],
            ["--port", &port.number().to_string()],
            ["--appendonly", "yes"],
            ["--appendfsync", "always"],
        ];
        let ready = "Ready to accept connections";
        Daemon::launch("redis-server", arguments.as_flattened(), vec![port]).once_it_says(ready)
    }

    pub fn connect(server: &Daemon) -> Self {
        let mut resp = Resp::connect(server.port()).expect("Redis listens");
        let [renew_sha, unlock_sha] = [RENEW, UNLOCK].map(|script| {
            resp.call(&["SCRIPT", "LOAD", script])
                .expect("a digest")
                .to_owned()
        });
        Self {
            resp,
            holder: fresh("node"),
            renew_sha,
            unlock_sha,
        }
    }
}

impl Locks for Redis {
    fn try_lock(&mut self, name: &str) -> bool {
        self.resp
            .call(&["SET", name, &self.holder, "NX", "PX", "30000"])
            == Some("OK")
    }

    fn unlock(&mut self, name: &str) {
        let reply = self
            .resp
            .call(&["EVALSHA", &self.unlock_sha, "1", name, &self.holder]);
        assert_eq!(reply, Some("1"), "{name} was lost");
    }
}

impl Leases for Redis {
    fn renew(&mut self, name: &str) {
        let reply = self
            .resp
            .call(&["EVALSHA", &self.renew_sha, "1", name, &self.holder]);
        assert_eq!(reply, Some("1"), "{name} was lost");
    }
}
