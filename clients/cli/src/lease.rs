//! How a lease is divided between renewing, retrying and stopping.
//!
//! Each part counts from when the last successful call was *sent*. The server starts the lease
//! later than that, so the client's deadlines come first however slow the network is.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease(pub Duration);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Lease {
    pub const SHORTEST: Duration = millis(100);

    /// When to renew a hold or a request.
    pub fn renew_after(self) -> Duration {
        self.0 / 4
    }

    /// When to renew while a command runs, which is also how a recall is heard of.
    pub fn look_after(self) -> Duration {
        self.renew_after().min(millis(1000))
    }

    /// A grant whose reply took longer than this is renewed before the command starts.
    pub fn stale_after(self) -> Duration {
        self.0 / 2
    }

    /// When the command gets SIGTERM, unless a renewal has got through.
    pub fn stop_after(self) -> Duration {
        self.0 * 3 / 4
    }

    /// The time between SIGTERM and SIGKILL. It leaves a tenth of the lease for SIGKILL to work.
    pub fn grace(self) -> Duration {
        (self.0 * 3 / 20).min(millis(10_000))
    }

    /// How long to wait for the reply to a call that does not block, before reconnecting.
    pub fn call_timeout(self) -> Duration {
        (self.0 / 4).clamp(millis(1000), millis(10_000))
    }

    /// How long to try one host when reconnecting. libpq takes no less than two seconds.
    pub fn connect_timeout(self) -> Duration {
        (self.0 / 8).clamp(millis(2000), millis(10_000))
    }

    /// The pause after a call that failed.
    pub fn retry_pause(self) -> Duration {
        (self.0 / 20).min(millis(100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_lease_leaves_time_to_retry_and_then_to_kill() {
        for lease in [100, 999, 30_000, 3_600_000, 3_155_760_000_000].map(millis) {
            let lease = Lease(lease);
            assert!(lease.renew_after() + lease.retry_pause() * 5 < lease.stop_after());
            assert!(lease.stale_after() < lease.stop_after());
            assert!(lease.renew_after() < lease.stale_after());
            assert!(lease.stop_after() + lease.grace() <= lease.0 * 9 / 10);
        }
    }
}
