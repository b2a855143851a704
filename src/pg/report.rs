//! Errors and log lines.
//!
//! pgrx would pass our errors through UTF-8 and its own list of SQLSTATEs. So they are returned
//! to the entry point, which hands them to the server itself.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ErrorData};

use super::text;
use super::value::palloc_copy;

unsafe extern "C-unwind" {
    fn ThrowErrorData(data: *mut ErrorData);
}

#[derive(Debug, Default)]
pub struct Report {
    pub sqlstate: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl Report {
    /// In the server's memory, as is all that it points at.
    fn to_data(&self, level: u32) -> *mut ErrorData {
        let copy = |text: Option<&String>| -> *mut c_char {
            text.map_or(null_mut(), |text| {
                palloc_copy(text::to_c(text).as_bytes_with_nul()).cast()
            })
        };
        let digits = self.sqlstate.bytes().rev();
        palloc_copy(&[ErrorData {
            elevel: level as c_int,
            sqlerrcode: digits.fold(0, |code, digit| code << 6 | c_int::from(digit - b'0')),
            message: copy(Some(&self.message)),
            detail: copy(self.detail.as_ref()),
            hint: copy(self.hint.as_ref()),
            filename: c"beehive".as_ptr(),
            ..ErrorData::default()
        }])
    }

    /// Raises the error from deep inside. Its text must be ASCII.
    pub(super) fn raise(&self) -> ! {
        // SAFETY: the data is whole, and this is pgrx's guarded binding.
        unsafe { pg_sys::ThrowErrorData(self.to_data(pg_sys::PGERROR)) };
        unreachable!("an error does not return")
    }
}

pub fn log(message: String) {
    let report = Report {
        message,
        ..Report::default()
    };
    // SAFETY: as in `raise`.
    unsafe { pg_sys::ThrowErrorData(report.to_data(pg_sys::LOG)) };
}

/// Runs Rust code that the server has called, and raises its error or panic in the server.
///
/// # Safety
/// The caller is the C entry point itself, and has nothing to drop: an error jumps over its frame.
pub(super) unsafe fn boundary<T: Copy>(body: impl FnOnce() -> Result<T, Report>) -> T {
    // SAFETY: only plain data is alive when either call jumps.
    unsafe {
        let guarded = || body().map_err(|report| report.to_data(pg_sys::PGERROR));
        match pg_sys::panic::pgrx_extern_c_guard(guarded) {
            Ok(result) => result,
            Err(data) => {
                ThrowErrorData(data);
                unreachable!("an error does not return")
            }
        }
    }
}
