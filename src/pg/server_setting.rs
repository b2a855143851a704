//! The server's own settings.

use std::ffi::CStr;

use beehive_rules::Micros;
use beehive_rules::time::{MILLISECOND, NEVER};
use pgrx::pg_sys::{self, GucAction, GucSource};

use super::text;

pub(super) fn set_local(name: &CStr, value: &CStr) {
    set(
        name,
        value,
        GucSource::PGC_S_SESSION,
        GucAction::GUC_ACTION_LOCAL,
    );
}

/// Gives a setting this value for the rest of the connection, and makes that its default too, so
/// that `RESET ALL` leaves it alone.
pub fn impose(name: &CStr, value: i64) {
    let value = text::to_c(&value.to_string());
    for source in [GucSource::PGC_S_OVERRIDE, GucSource::PGC_S_SESSION] {
        set(name, &value, source, GucAction::GUC_ACTION_SET);
    }
}

fn set(name: &CStr, value: &CStr, source: GucSource::Type, action: GucAction::Type) {
    let (name, value, context) = (
        name.as_ptr(),
        value.as_ptr(),
        pg_sys::GucContext::PGC_USERSET,
    );
    // SAFETY: it takes two C strings.
    unsafe { pg_sys::set_config_option(name, value, context, source, action, true, 0, false) };
}

/// Turns `idle_session_timeout` off. Unlike `SET`, this can be done as a transaction ends.
pub fn suspend_idle_timeout() {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::IdleSessionTimeout = 0 };
}

/// Gives `idle_session_timeout` the value that `RESET` would.
pub fn reset_idle_timeout() {
    // SAFETY: it takes a C string and returns one. The other is a plain variable of this backend.
    unsafe {
        let value = pg_sys::GetConfigOptionResetString(c"idle_session_timeout".as_ptr());
        let milliseconds = text::from_c(value).and_then(|value| value.parse().ok());
        pg_sys::IdleSessionTimeout = milliseconds.unwrap_or(0);
    }
}

/// When `lock_timeout` ends a wait that `began` at this moment.
pub fn lock_timeout_from(began: Micros) -> Micros {
    // SAFETY: a plain variable of this backend.
    match unsafe { pg_sys::LockTimeout } {
        0 => NEVER,
        timeout => began + Micros::from(timeout) * MILLISECOND,
    }
}

pub fn deadlock_timeout() -> Micros {
    // SAFETY: a plain variable of this backend.
    Micros::from(unsafe { pg_sys::DeadlockTimeout }) * MILLISECOND
}
