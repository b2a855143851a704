//! Text in the database's encoding, as Rust strings.
//!
//! In a UTF8 database the string is the text. In any other, each byte travels as the character of
//! the same number: ASCII reads as itself, and the rest comes back byte for byte.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};

use pgrx::pg_sys;

use super::infallible;

fn is_utf8() -> bool {
    // SAFETY: it reads this backend's state.
    let encoding = unsafe { infallible::GetDatabaseEncoding() };
    encoding == pg_sys::pg_enc::PG_UTF8 as c_int
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() || is_utf8() => Cow::Borrowed(text),
        _ if is_utf8() => String::from_utf8_lossy(bytes),
        _ => bytes.iter().copied().map(char::from).collect(),
    }
}

pub fn encode(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() || is_utf8() {
        return Cow::Borrowed(text.as_bytes());
    }
    let bytes = text.chars().map(|byte| u8::try_from(byte).unwrap_or(b'?'));
    bytes.collect()
}

/// The server's text never has a zero byte.
pub(super) fn to_c(text: &str) -> CString {
    CString::new(encode(text)).unwrap_or_default()
}

/// # Safety
/// `text` is null or ends with a zero byte.
pub(super) unsafe fn from_c(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| decode(unsafe { CStr::from_ptr(text) }.to_bytes()).into_owned())
}

/// As SQL's `length` counts them.
pub fn characters(text: &str) -> usize {
    if text.is_ascii() || is_utf8() {
        return text.chars().count();
    }
    let bytes = encode(text);
    // SAFETY: the pointer and the length are those of one slice.
    unsafe { pg_sys::pg_mbstrlen_with_len(bytes.as_ptr().cast(), bytes.len() as c_int) as usize }
}

/// As SQL's `hashtextextended`.
pub fn hash(text: &str, seed: i64) -> i64 {
    let bytes = encode(text);
    // SAFETY: the pointer and the length are those of one slice.
    unsafe {
        infallible::hash_bytes_extended(bytes.as_ptr(), bytes.len() as c_int, seed as u64) as i64
    }
}

/// As SQL's `quote_literal`.
pub fn literal(text: &str) -> String {
    // SAFETY: both the argument and the result are C strings.
    unsafe { from_c(pg_sys::quote_literal_cstr(to_c(text).as_ptr())) }.unwrap_or_default()
}
