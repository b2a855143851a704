//! The durations that the clients, the servers and the checker must agree on.

use std::time::Duration;

/// The shortest lease that a client asks for.
pub const SHORTEST_LEASE: Duration = Duration::from_millis(200);

/// The longest lease that a client asks for, other than for an office or by an application.
pub const LONGEST_LEASE: Duration = Duration::from_millis(500);

/// The lease of an application, which on a loaded machine needs time to start its work.
pub const APPLICATION_LEASE: Duration = Duration::from_secs(2);

/// For how long a promoted standby that was in touch grants nothing, by default. It is also the
/// longest lease of an office.
pub const SHORT_PAUSE: Duration = Duration::from_secs(30);

/// `beehive.retention` where the soak sets it, short so that cleanup has work to do.
pub const RETENTION: Duration = Duration::from_secs(1);

/// The two stored limits between which the operator changes.
pub const LOW_LIMIT: u8 = 2;
pub const HIGH_LIMIT: u8 = 4;

/// How often a run of the scheduled job is tried.
pub const MAX_ATTEMPTS: usize = 2;

/// Each of the job's schedules has a run at every multiple of this many milliseconds of its clock.
pub const ALWAYS_DUE: i64 = 2000;

/// How soon after a fault every contended lock must change hands. Generous, for loaded machines.
pub const RECOVERY: Duration = Duration::from_secs(15);

/// A call that takes longer has hung, even if a fault held it up.
pub const HANG: Duration = Duration::from_secs(45);

/// How long after a fault PgBouncer may go on failing its clients, or an eviction take to arrive.
pub const AFTERMATH: Duration = Duration::from_secs(2);

/// How long a starved machine may keep the order to stop from an application's work, or the news of
/// that order from the soak.
pub const NOTICE: Duration = Duration::from_secs(10);

/// A duration as the text of an `interval`, or of a setting.
pub(crate) fn interval(duration: Duration) -> String {
    format!("{} ms", duration.as_millis())
}
