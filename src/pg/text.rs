//! Text in the database's encoding, as Rust strings.
//!
//! In a UTF8 database the string is the text. In any other, each byte travels as the character of
//! the same number: ASCII reads as itself, and the rest comes back byte for byte.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};

use pgrx::pg_sys;

use super::bindings;

fn is_utf8() -> bool {
    bindings::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as c_int
}

/// No text from the server has a character above this one.
pub fn greatest_character() -> char {
    if is_utf8() { char::MAX } else { u8::MAX.into() }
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

/// The text as a C string. No text from the server has a zero byte; any other becomes empty.
pub(super) fn to_c(text: &str) -> CString {
    CString::new(encode(text)).unwrap_or_default()
}

/// [`to_c`], in the current memory context.
pub(super) fn palloc_c(text: &str) -> *mut c_char {
    // SAFETY: it copies a C string.
    unsafe { pg_sys::pstrdup(to_c(text).as_ptr()) }
}

/// The string, which is empty for null.
///
/// # Safety
/// `text` is null, or a C string that stays as it is for `'a`.
pub(super) unsafe fn borrow_c<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: as the caller promises.
    if text.is_null() {
        c""
    } else {
        unsafe { CStr::from_ptr(text) }
    }
}

/// # Safety
/// `text` is null or ends with a zero byte.
pub(super) unsafe fn from_c(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| decode(unsafe { CStr::from_ptr(text) }.to_bytes()).into_owned())
}

/// As [`from_c`], and frees the server's string.
///
/// # Safety
/// `text` is null, or a C string from palloc that nothing else points at.
pub(super) unsafe fn from_new_c(text: *mut c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    unsafe { from_c(text).inspect(|_| pg_sys::pfree(text.cast())) }
}

/// How many characters the text has, as SQL's `length` counts them.
pub fn characters(text: &str) -> usize {
    if text.is_ascii() || is_utf8() {
        return text.chars().count();
    }
    let bytes = encode(text);
    // SAFETY: the pointer and the length are those of one slice.
    unsafe { pg_sys::pg_mbstrlen_with_len(bytes.as_ptr().cast(), length_of(&bytes)) as usize }
}

/// The text up to this many [`characters`].
pub fn first_characters(text: &str, count: usize) -> String {
    let bytes = encode(text);
    let count = c_int::try_from(count).unwrap_or(c_int::MAX);
    // SAFETY: the pointer and the length are those of one slice.
    let end = unsafe { pg_sys::pg_mbcharcliplen(bytes.as_ptr().cast(), length_of(&bytes), count) };
    decode(&bytes[..end as usize]).into_owned()
}

pub(super) fn length_of(bytes: &[u8]) -> c_int {
    c_int::try_from(bytes.len()).expect("a text is under 2 GB")
}

/// As SQL's `hashtextextended`.
pub fn hash(text: &str, seed: i64) -> i64 {
    let bytes = encode(text);
    // SAFETY: the pointer and the length are those of one slice.
    unsafe { bindings::hash_bytes_extended(bytes.as_ptr(), length_of(&bytes), seed as u64) as i64 }
}

/// As SQL's `quote_literal`.
pub fn literal(text: &str) -> String {
    // SAFETY: it takes a C string, and returns a new one.
    unsafe { from_new_c(pg_sys::quote_literal_cstr(to_c(text).as_ptr())) }.unwrap_or_default()
}
