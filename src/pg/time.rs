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

/// The moment as the connection shows a `timestamptz`, but always in ISO style.
pub fn format(moment: Micros) -> String {
    // SAFETY: it takes any value, and returns a C string.
    unsafe { text::from_c(pg_sys::timestamptz_to_str(moment)) }.unwrap_or_default()
}

fn zone_named(zone: &str) -> Option<&'static pg_sys::pg_tz> {
    let name = text::to_c(zone);
    // SAFETY: it returns null or an entry of a cache that the process never empties.
    unsafe { pg_sys::pg_tzset(name.as_ptr().cast::<c_char>()).as_ref() }
}

pub fn is_known_zone(zone: &str) -> bool {
    zone_named(zone).is_some()
}

/// How many seconds the zone is ahead of UTC at that moment. Zero if the server knows no such zone.
pub fn utc_offset(zone: &str, moment: Micros) -> i32 {
    let second = moment.div_euclid(SECOND) + UNIX_TO_2000 / SECOND;
    let Some(zone) = zone_named(zone) else {
        return 0;
    };
    // SAFETY: it returns null or a pointer to data that outlasts this function.
    let local = unsafe { pg_sys::pg_localtime(&raw const second, zone).as_ref() };
    local.map_or(0, |local| local.tm_gmtoff as i32)
}
