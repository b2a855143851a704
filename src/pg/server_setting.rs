//! The server's own settings.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use beehive_rules::Micros;
use beehive_rules::time::{MILLISECOND, NEVER};
use pgrx::pg_sys::{self, GucAction, GucSource};

use super::memory::temporarily;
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

/// Does for one setting what a reload of the configuration would.
pub(super) fn set_from_files(name: &CStr) {
    if let Some(value) = in_files(name) {
        set(
            name,
            &value,
            GucSource::PGC_S_FILE,
            GucAction::GUC_ACTION_SET,
        );
    }
}

fn set(name: &CStr, value: &CStr, source: GucSource::Type, action: GucAction::Type) {
    let name = name.as_ptr();
    let value = value.as_ptr();
    let context = match source {
        GucSource::PGC_S_FILE => pg_sys::GucContext::PGC_SIGHUP,
        _ => pg_sys::GucContext::PGC_USERSET,
    };
    // SAFETY: it takes two C strings.
    unsafe { pg_sys::set_config_option(name, value, context, source, action, true, 0, false) };
}

/// The last value that the configuration files, with that of `ALTER SYSTEM`, give a setting.
pub(super) fn in_files(name: &CStr) -> Option<CString> {
    let mut first = null_mut();
    let mut last = null_mut();
    // SAFETY: the parser appends to the list, whose items last as long as the arena. At this level
    // it raises no error, and an item that stands for one has no name.
    temporarily(|| unsafe {
        for file in [
            pg_sys::ConfigFileName.cast_const(),
            pg_sys::PG_AUTOCONF_FILENAME.as_ptr(),
        ] {
            let level = pg_sys::DEBUG1 as c_int;
            pg_sys::ParseConfigFile(
                file,
                false,
                null(),
                0,
                0,
                level,
                &raw mut first,
                &raw mut last,
            );
        }
        let items = std::iter::successors(first.as_ref(), |item| item.next.as_ref());
        let is_it = |item: &&pg_sys::ConfigVariable| {
            !item.name.is_null() && pg_sys::pg_strcasecmp(item.name, name.as_ptr()) == 0
        };
        Some(CStr::from_ptr(items.filter(is_it).last()?.value).to_owned())
    })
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

/// The shorter of `lock_timeout` and `statement_timeout`, of those that are on.
pub fn shortest_timeout() -> Micros {
    // SAFETY: plain variables of this backend.
    let timeouts = unsafe { [pg_sys::LockTimeout, pg_sys::StatementTimeout] };
    let shortest = timeouts.into_iter().filter(|timeout| *timeout > 0).min();
    shortest.map_or(NEVER, |timeout| Micros::from(timeout) * MILLISECOND)
}

pub fn deadlock_timeout() -> Micros {
    // SAFETY: a plain variable of this backend.
    Micros::from(unsafe { pg_sys::DeadlockTimeout }) * MILLISECOND
}
