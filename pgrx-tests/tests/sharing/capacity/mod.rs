//! Stored limits, weights and conversions.

mod convert;
mod limits;
mod wake_ups;
mod weights;

use beehive_tests::{Conn, UNLOCK};

/// Waits for a shared hold of `x` with these further arguments, and gives `t`.
fn share(arguments: &str) -> String {
    format!("SELECT beehive_acquire('x', shared => true, {arguments}) IS NOT NULL")
}

/// Whether a try gets a shared hold of `x` with these further arguments.
#[track_caller]
fn tries(conn: &mut Conn, arguments: &str) -> bool {
    conn.is(&share(&format!("wait => '0', {arguments}")))
}

fn set_permits(permits: &str) -> String {
    format!("SELECT beehive_set_permits('x', {permits})")
}
