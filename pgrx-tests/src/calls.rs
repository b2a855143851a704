//! The plainest calls, on the lock `x` and under the connection's default node.

pub const TRY: &str = "SELECT beehive_try_acquire('x')";
pub const RENEW: &str = "SELECT beehive_renew('x')";
pub const UNLOCK: &str = "SELECT beehive_unlock('x')";
pub const HEARTBEAT: &str = "SELECT beehive_heartbeat()";

/// An acquisition of `x` for this lease.
pub fn acquire(lease: &str) -> String {
    format!("SELECT beehive_acquire('x', lease => '{lease}')")
}
