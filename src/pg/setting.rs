//! Settings: durations of our own, and the server's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed};

use beehive_rules::Micros;
use beehive_rules::limits::{Checked, Interval};
use beehive_rules::time::MILLISECOND;
use pgrx::guc::GucContext;
use pgrx::pg_sys::{self, GucAction, GucSource};

use super::report::boundary;
use super::text;
use super::value::palloc_copy;

/// A setting that is written as an interval. The server's own durations end at 24 days.
pub trait DurationSetting {
    const NAME: &CStr;
    const DESCRIPTION: &CStr;
    const DEFAULT: &CStr;
    const CONTEXT: GucContext;

    fn check(interval: Interval) -> Checked<Micros>;
    fn value() -> &'static AtomicI64;

    fn get() -> Micros {
        Self::value().load(Relaxed)
    }
}

pub fn define_duration<S: DurationSetting>() {
    // SAFETY: the strings are static, the variable is never freed, and the hooks have the types
    // that the server expects.
    unsafe {
        pg_sys::DefineCustomStringVariable(
            S::NAME.as_ptr(),
            S::DESCRIPTION.as_ptr(),
            null(),
            Box::leak(Box::new(AtomicPtr::new(null_mut()))).as_ptr(),
            S::DEFAULT.as_ptr(),
            S::CONTEXT as _,
            0,
            Some(check::<S>),
            Some(assign::<S>),
            None,
        );
    }
}

unsafe extern "C-unwind" fn check<S: DurationSetting>(
    text: *mut *mut c_char,
    _: *mut *mut c_void,
    _: GucSource::Type,
) -> bool {
    // SAFETY: this is the entry point, and the server passes a C string.
    unsafe {
        boundary(|| {
            let problem = match parse_interval(*text).map(S::check) {
                Some(Ok(_)) => return Ok(true),
                Some(Err(bad)) => format!("The {}.", bad.message),
                None => "Write an interval, such as '30 s', '5 min' or '2 days'.".to_owned(),
            };
            let problem = palloc_copy(text::to_c(&problem).as_bytes_with_nul());
            pg_sys::GUC_check_errdetail_string = problem.cast();
            Ok(false)
        })
    }
}

unsafe extern "C-unwind" fn assign<S: DurationSetting>(text: *const c_char, _: *mut c_void) {
    // SAFETY: as in `check`.
    unsafe {
        boundary(|| {
            if let Some(Ok(value)) = parse_interval(text).map(S::check) {
                S::value().store(value, Relaxed);
            }
            Ok(())
        });
    }
}

/// As `interval_in`, which would raise an error where a setting's hook must not.
///
/// # Safety
/// `text` is null or a C string.
unsafe fn parse_interval(text: *const c_char) -> Option<Interval> {
    const FIELDS: usize = pg_sys::MAXDATEFIELDS as usize;
    let (mut work, mut fields, mut kinds) = ([0; 256], [null_mut(); FIELDS], [0; FIELDS]);
    let (mut count, mut kind, mut parts) = (0, 0, pg_sys::pg_itm_in::default());
    let (fields, kinds) = (fields.as_mut_ptr(), kinds.as_mut_ptr());
    // SAFETY: each buffer comes with its size. None of the three writes to `text`.
    let is_parsed = !text.is_null()
        && unsafe {
            let (buffer, size, range) = (work.as_mut_ptr(), work.len(), 0x7FFF);
            let most = FIELDS as c_int;
            (pg_sys::ParseDateTime(text, buffer, size, fields, kinds, most, &raw mut count) == 0
                && pg_sys::DecodeInterval(
                    fields,
                    kinds,
                    count,
                    range,
                    &raw mut kind,
                    &raw mut parts,
                ) == 0)
                || pg_sys::DecodeISO8601Interval(text.cast_mut(), &raw mut kind, &raw mut parts)
                    == 0
        };
    (is_parsed && kind == pg_sys::DTK_DELTA as c_int).then(|| Interval {
        months: parts
            .tm_year
            .saturating_mul(12)
            .saturating_add(parts.tm_mon),
        days: parts.tm_mday,
        micros: parts.tm_usec,
    })
}

/// Makes a misspelt setting with this prefix an error.
pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: it takes a C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) };
}

pub(super) fn set_local(name: &CStr, value: &CStr) {
    set(
        name,
        value,
        GucSource::PGC_S_SESSION,
        GucAction::GUC_ACTION_LOCAL,
    );
}

/// Sets it for this connection, and makes that its default, which no `RESET` undoes.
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

/// None if it is off.
pub fn lock_timeout() -> Option<Micros> {
    // SAFETY: a plain variable of this backend.
    Some(Micros::from(unsafe { pg_sys::LockTimeout }) * MILLISECOND).filter(|timeout| *timeout > 0)
}

pub fn deadlock_timeout() -> Micros {
    // SAFETY: a plain variable of this backend.
    Micros::from(unsafe { pg_sys::DeadlockTimeout }) * MILLISECOND
}
