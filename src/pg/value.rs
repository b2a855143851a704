//! Values on their way into and out of the server.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::rc::Rc;

use beehive_rules::limits::Interval;
use beehive_rules::time::DAY;
use beehive_rules::{Micros, Role};
use pgrx::pg_sys::{self, Datum, Oid};

use super::memory::temporarily;
use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    /// `timestamptz`
    Timestamp,
    Interval,
    Text,
    /// `text[]`
    Texts,
    Jsonb,
    Inet,
    /// `beehive_private.role_id`
    Role,
}

impl Type {
    /// Whether a datum of this type is a valid datum of the SQL type `oid`, and the reverse.
    pub(super) fn is(self, oid: Oid) -> bool {
        oid == match self {
            Self::Bool => pg_sys::BOOLOID,
            Self::Int2 => pg_sys::INT2OID,
            Self::Int4 => pg_sys::INT4OID,
            Self::Int8 => pg_sys::INT8OID,
            Self::Timestamp => pg_sys::TIMESTAMPTZOID,
            Self::Interval => pg_sys::INTERVALOID,
            Self::Text => pg_sys::TEXTOID,
            Self::Texts => pg_sys::TEXTARRAYOID,
            Self::Jsonb => pg_sys::JSONBOID,
            Self::Inet => pg_sys::INETOID,
            Self::Role => {
                // SAFETY: catalog lookups, which take any OID.
                return unsafe { pg_sys::get_typlen(oid) == 4 && pg_sys::get_typbyval(oid) };
            }
        }
    }
}

/// A `jsonb` or an `inet`, copied whole out of the server's memory.
#[derive(Clone, Debug, Hash)]
pub struct Blob {
    kind: Type,
    bytes: Rc<[u8]>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    /// The result of a function that has none.
    Void,
    Bool(bool),
    Int2(i16),
    Int4(i32),
    Int8(i64),
    Timestamp(Micros),
    Duration(Micros),
    Text(Cow<'a, str>),
    Texts(Vec<String>),
    Json(String),
    Blob(Blob),
    Role(Role),
}

macro_rules! value_from {
    ($($source:ty => $make:expr,)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                $make(value)
            }
        }
    )*};
}

value_from! {
    () => |()| Value::Void,
    bool => Value::Bool,
    i16 => Value::Int2,
    i32 => Value::Int4,
    i64 => Value::Int8,
    &'a str => |text| Value::Text(Cow::Borrowed(text)),
    String => |text| Value::Text(Cow::Owned(text)),
    Blob => Value::Blob,
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

impl Value<'_> {
    #[inline]
    pub(super) fn kind(&self) -> Option<Type> {
        Some(match self {
            Self::Null | Self::Void => return None,
            Self::Bool(_) => Type::Bool,
            Self::Int2(_) => Type::Int2,
            Self::Int4(_) => Type::Int4,
            Self::Int8(_) => Type::Int8,
            Self::Timestamp(_) => Type::Timestamp,
            Self::Duration(_) => Type::Interval,
            Self::Text(_) => Type::Text,
            Self::Texts(_) => Type::Texts,
            Self::Json(_) => Type::Jsonb,
            Self::Blob(blob) => blob.kind,
            Self::Role(_) => Type::Role,
        })
    }

    /// The datum of a value that needs no memory.
    #[inline]
    pub(super) fn to_word(&self) -> Option<Datum> {
        Some(match self {
            Self::Void => Datum::from(0),
            Self::Bool(value) => Datum::from(*value),
            Self::Int2(value) => Datum::from(*value),
            Self::Int4(value) => Datum::from(*value),
            Self::Int8(value) | Self::Timestamp(value) => Datum::from(*value),
            Self::Role(role) => Datum::from(*role),
            _ => return None,
        })
    }

    /// The value as the server takes it, in the current memory context. None is NULL.
    pub(super) fn to_datum(&self) -> Option<Datum> {
        match self {
            Self::Duration(length) => Some(interval_datum(*length)),
            Self::Text(text) => Some(text_datum(text)),
            Self::Texts(texts) => Some(array_datum(texts)),
            Self::Json(json) => jsonb_datum(json),
            Self::Blob(blob) => Some(Datum::from(palloc_copy(&blob.bytes))),
            _ => self.to_word(),
        }
    }
}

const TEXT_ALIGN: c_char = pg_sys::TYPALIGN_INT as c_char;

pub(super) fn palloc_copy<T: Copy>(items: &[T]) -> *mut T {
    // SAFETY: palloc returns room for the items, aligned for any C type, or raises an error.
    unsafe {
        let copy = pg_sys::palloc(size_of_val(items)).cast::<T>();
        copy.copy_from_nonoverlapping(items.as_ptr(), items.len());
        copy
    }
}

fn text_datum(text: &str) -> Datum {
    let bytes = text::encode(text);
    let length = text::length_of(&bytes);
    // SAFETY: the pointer and the length are those of one slice.
    Datum::from(unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), length) })
}

fn interval_datum(length: Micros) -> Datum {
    Datum::from(palloc_copy(&[pg_sys::Interval {
        time: length % DAY,
        day: (length / DAY) as i32,
        month: 0,
    }]))
}

fn array_datum(texts: &[String]) -> Datum {
    let mut datums = Vec::from_iter(texts.iter().map(|text| text_datum(text)));
    let count = c_int::try_from(datums.len()).expect("palloc has refused so many texts");
    let first = datums.as_mut_ptr();
    // SAFETY: `count` text datums, described as text is.
    Datum::from(unsafe {
        pg_sys::construct_array(first, count, pg_sys::TEXTOID, -1, false, TEXT_ALIGN)
    })
}

fn jsonb_datum(json: &str) -> Option<Datum> {
    let json = text::to_c(json);
    let argument = Some(Datum::from(json.as_ptr()));
    // SAFETY: jsonb_in takes one C string.
    unsafe { pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[argument]) }
}

/// A Rust value that a datum can be copied into.
pub trait Read: Sized {
    /// The SQL types that it can be read from.
    const FROM: &[Type];

    /// # Safety
    /// `datum` is a value of type `kind`, which is one of [`Self::FROM`].
    unsafe fn read(datum: Datum, kind: Type) -> Self;
}

macro_rules! read_by_value {
    ($($target:ty: $($kind:ident)|+;)*) => {$(
        impl Read for $target {
            const FROM: &[Type] = &[$(Type::$kind),+];

            unsafe fn read(datum: Datum, _: Type) -> Self {
                datum.value() as Self
            }
        }
    )*};
}

read_by_value! {
    i16: Int2;
    i32: Int4;
    i64: Int8 | Timestamp;
    u32: Role;
}

impl Read for bool {
    const FROM: &[Type] = &[Type::Bool];

    unsafe fn read(datum: Datum, _: Type) -> Self {
        datum.value() as u8 != 0
    }
}

impl Read for Interval {
    const FROM: &[Type] = &[Type::Interval];

    unsafe fn read(datum: Datum, _: Type) -> Self {
        // SAFETY: an interval's datum points at one.
        let interval = unsafe { *datum.cast_mut_ptr::<pg_sys::Interval>() };
        Self {
            months: interval.month,
            days: interval.day,
            micros: interval.time,
        }
    }
}

impl Read for Rc<str> {
    const FROM: &[Type] = &[Type::Text];

    unsafe fn read(datum: Datum, _: Type) -> Self {
        // SAFETY: text is a varlena, whose bytes are copied before anything can free them.
        unsafe {
            let copy = |text| Self::from(text::decode(pgrx::varlena_to_byte_slice(text)));
            let varlena = datum.cast_mut_ptr::<pg_sys::varlena>();
            if pgrx::varatt_is_1b_e(varlena) || pgrx::varatt_is_4b_c(varlena) {
                temporarily(|| copy(pg_sys::pg_detoast_datum_packed(varlena)))
            } else {
                copy(varlena)
            }
        }
    }
}

impl Read for Blob {
    const FROM: &[Type] = &[Type::Jsonb, Type::Inet];

    unsafe fn read(datum: Datum, kind: Type) -> Self {
        // SAFETY: both are varlenas, and a detoasted one is as long as its header says.
        let bytes = temporarily(|| unsafe {
            let varlena = pg_sys::pg_detoast_datum(datum.cast_mut_ptr());
            std::slice::from_raw_parts(varlena.cast::<u8>(), pgrx::varsize_any(varlena)).into()
        });
        Self { kind, bytes }
    }
}
