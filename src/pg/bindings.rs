//! The server's declarations that are not taken from pgrx, which `build.rs` generates from `bindings.h`.
//!
//! Unlike pgrx's, these functions do not turn an error into a panic. Call one that may raise an
//! error through `pg_guard_ffi_boundary`, or through [`super::report::keeping_errors`].
#![allow(warnings, clippy::all)]

use pgrx::pg_sys::*;

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
