//! The `beehive.*` settings.

use std::ffi::{CStr, CString};
use std::rc::Rc;
use std::sync::atomic::AtomicI64;

use beehive_rules::Micros;
use beehive_rules::limits::{Checked, Interval};
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};

pub use crate::pg::setting::DurationSetting;
use crate::pg::{setting, text};

static NODE_ID: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));
pub static REQUIRE_NODE: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static EVICT_STALLED: GucSetting<bool> = GucSetting::<bool>::new(true);

macro_rules! duration {
    ($type:ident, $name:literal, $default:literal, $context:ident, $check:ident, $about:literal) => {
        pub struct $type;

        impl DurationSetting for $type {
            const NAME: &CStr = $name;
            const DESCRIPTION: &CStr = $about;
            const DEFAULT: &CStr = $default;
            const CONTEXT: GucContext = GucContext::$context;

            fn check(interval: Interval) -> Checked<Micros> {
                interval.$check("duration")
            }

            fn value() -> &'static AtomicI64 {
                static VALUE: AtomicI64 = AtomicI64::new(0);
                &VALUE
            }
        }
    };
}

duration! {
    DefaultLease, c"beehive.default_lease", c"5 min", Userset, positive,
    c"The lease of a hold or request that is given none."
}
duration! {
    Retention, c"beehive.retention", c"30 days", Suset, not_negative,
    c"How long free locks, expired holds and events are kept. 0 keeps everything."
}
duration! {
    RestartGrace, c"beehive.restart_grace", c"10 min", Sighup, not_negative,
    c"How long, at most, holders have to renew after a restart or a promotion."
}
duration! {
    FailoverQuiet, c"beehive.failover_quiet", c"0", Sighup, not_negative,
    c"How long nothing is granted or renewed after a promotion."
}

pub fn define() {
    GucRegistry::define_string_guc(
        c"beehive.node_id",
        c"The node of calls that name none. If empty, each connection is its own node.",
        c"",
        &NODE_ID,
        GucContext::Userset,
        GucFlags::default(),
    );
    let define_switch = |name, about, switch, context| {
        GucRegistry::define_bool_guc(name, about, c"", switch, context, GucFlags::default());
    };
    define_switch(
        c"beehive.require_node",
        c"Refuses the per-connection node id, which a pooler would share between clients.",
        &REQUIRE_NODE,
        GucContext::Userset,
    );
    define_switch(
        c"beehive.evict_stalled",
        c"Terminates a connection that blocks a lock by idling in a transaction past its lease.",
        &EVICT_STALLED,
        GucContext::Suset,
    );
    setting::define_duration::<DefaultLease>();
    setting::define_duration::<Retention>();
    setting::define_duration::<RestartGrace>();
    setting::define_duration::<FailoverQuiet>();
    setting::reserve_prefix(c"beehive");
}

/// `beehive.node_id`, unless it is empty.
pub fn node_id() -> Option<Rc<str>> {
    let id = NODE_ID.get().filter(|id| !id.is_empty())?;
    Some(text::decode(id.as_bytes()).into())
}
