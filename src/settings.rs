//! The `beehive.*` settings.

use beehive_rules::failover::{PATIENCE, Policy, SHORTEST_PAUSE};

use crate::pg::setting::{self, Kind, SetBy, Setting};

pub static NODE_ID: Setting = Setting::new(
    c"beehive.node_id",
    Kind::Text,
    SetBy::Anyone,
    c"The node of calls that name none. If empty, each connection is its own node.",
);

pub static REQUIRE_NODE: Setting = Setting::new(
    c"beehive.require_node",
    Kind::Switch { default: false },
    SetBy::Anyone,
    c"Refuses the per-connection node id, which a pooler would share between clients.",
);

pub static EVICT_STALLED: Setting = Setting::new(
    c"beehive.evict_stalled",
    Kind::Switch { default: true },
    SetBy::Superuser,
    c"Terminates a connection that blocks a lock by idling in a transaction past its lease.",
);

pub static DEFAULT_LEASE: Setting = Setting::new(
    c"beehive.default_lease",
    Kind::PositiveDuration { default: c"5 min" },
    SetBy::Anyone,
    c"The lease of a hold or request that is given none.",
);

pub static RETENTION: Setting = Setting::new(
    c"beehive.retention",
    Kind::Duration {
        default: c"30 days",
    },
    SetBy::Superuser,
    c"How long free locks, expired holds, events and histories are kept. 0 keeps everything.",
);

pub static HISTORY_MIN_DURATION: Setting = Setting::new(
    c"beehive.history_min_duration",
    Kind::Duration { default: c"1 s" },
    SetBy::Superuser,
    c"How long a hold and the wait for it must last to be in beehive_history. 0 records all.",
);

pub static HISTORY_ROWS: Setting = Setting::new(
    c"beehive.history_rows",
    Kind::Count { default: 1_000_000 },
    SetBy::Superuser,
    c"The most rows that beehive_history keeps. 0 turns it off.",
);

pub static RESTART_GRACE: Setting = Setting::new(
    c"beehive.restart_grace",
    Kind::Duration { default: c"10 min" },
    SetBy::Configuration,
    c"How long, at most, holders have to renew after a restart or a promotion.",
);

pub static FAILOVER_QUIET: Setting = Setting::new(
    c"beehive.failover_quiet",
    Kind::DurationOrAuto,
    SetBy::Configuration,
    c"How long nothing is granted after a promotion. auto outlasts the leases in use.",
);

pub fn failover_policy() -> Policy {
    Policy {
        shortest_pause: SHORTEST_PAUSE,
        patience: PATIENCE,
        default_lease: DEFAULT_LEASE.duration_of_server(),
        grace: RESTART_GRACE.duration(),
    }
}

pub fn define() {
    let all = [
        &NODE_ID,
        &REQUIRE_NODE,
        &EVICT_STALLED,
        &DEFAULT_LEASE,
        &RETENTION,
        &HISTORY_MIN_DURATION,
        &HISTORY_ROWS,
        &RESTART_GRACE,
        &FAILOVER_QUIET,
    ];
    setting::define_all(&all);
    setting::reserve_prefix(c"beehive");
}
