//! The server's clocks and time zones.

use std::ffi::c_char;

use beehive_rules::Micros;
use beehive_rules::time::{SECOND, UNIX_TO_2000};
use pgrx::pg_sys;

use super::text;

fn read(clock: libc::clockid_t) -> Micros {
    // SAFETY: zeros are a valid timespec, which the call fills in.
    let time = unsafe {
        let mut time = std::mem::zeroed::<libc::timespec>();
        libc::clock_gettime(clock, &raw mut time);
        time
    };
    time.tv_sec * SECOND + time.tv_nsec / 1000
}

pub fn wall() -> Micros {
    read(libc::CLOCK_REALTIME) - UNIX_TO_2000
}

/// A clock that is the same in every process, and is not moved by steps of the wall clock.
pub fn monotonic() -> Micros {
    read(libc::CLOCK_MONOTONIC)
}

pub fn server_started() -> Micros {
    // SAFETY: a plain variable.
    unsafe { pg_sys::PgStartTime }
}

/// The latest moment at which this primary may have stopped being a standby, if it ever was one.
///
/// A standby that is opened by deleting `standby.signal` and restarting begins no timeline. All
/// that shows it is that the server is still configured to follow another.
pub fn promoted() -> Option<Micros> {
    // SAFETY: a setting is null or a C string.
    let is_set = |setting: *mut c_char| unsafe { setting.as_ref() }.is_some_and(|it| *it != 0);
    // SAFETY: plain variables of this backend.
    let sources = unsafe { [pg_sys::PrimaryConnInfo, pg_sys::recoveryRestoreCommand] };
    let opened_by_restart = sources.into_iter().any(is_set).then(server_started);
    timeline_began().max(opened_by_restart)
}

/// When this primary's timeline began, which is when its history file was written. If that file
/// is missing, it may have been just now. None on the first timeline.
fn timeline_began() -> Option<Micros> {
    // SAFETY: it reads shared state that is fixed once recovery has ended.
    let timeline = unsafe { pg_sys::GetWALInsertionTimeLine() };
    let file = std::fs::metadata(format!("pg_wal/{timeline:08X}.history"));
    let written = file.and_then(|file| file.modified()).ok();
    let since_1970 = written.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let written = since_1970.map(|time| time.as_micros() as Micros - UNIX_TO_2000);
    (timeline > 1).then(|| written.unwrap_or_else(wall))
}

/// The moment as the connection shows a `timestamptz`, but always in ISO style.
pub fn format(moment: Micros) -> String {
    // SAFETY: it takes any value, and returns a C string.
    unsafe { text::from_c(pg_sys::timestamptz_to_str(moment)) }.unwrap_or_default()
}

/// How many seconds the zone is ahead of UTC at that moment, if the server knows such a zone.
pub fn utc_offset(zone: &str, moment: Micros) -> Option<i32> {
    let name = text::to_c(zone);
    let second = moment.div_euclid(SECOND) + UNIX_TO_2000 / SECOND;
    // SAFETY: each call returns null or a pointer to data that outlasts this function.
    unsafe {
        let zone = pg_sys::pg_tzset(name.as_ptr().cast::<c_char>()).as_ref()?;
        let local = pg_sys::pg_localtime(&raw const second, zone).as_ref();
        Some(local.map_or(0, |local| local.tm_gmtoff as i32))
    }
}
