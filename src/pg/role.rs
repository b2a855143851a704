//! Roles, and the column type that refers to one.
//!
//! `role_id` is stored as an OID, which survives a rename, and dumped as a name, which survives a
//! restore. Unlike `regrole` it restores a role that is missing, or was dropped, as nobody.

use std::ffi::{CStr, c_int};

use beehive_rules::Role;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid, Pg_finfo_record};

use super::report::boundary;
use super::value::palloc_copy;
use super::{bindings, text};

pub const DATABASE_OWNER: Role = pg_sys::ROLE_PG_DATABASE_OWNER;

/// `current_user`
pub fn current() -> Role {
    bindings::GetUserId().to_u32()
}

/// Whether `member` is or inherits from `role`. A superuser has the privileges of every role.
pub fn has_privileges_of(member: Role, role: Role) -> bool {
    // SAFETY: catalog lookups, which take any OID.
    unsafe { pg_sys::has_privs_of_role(member.into(), role.into()) }
}

pub fn name_of(role: Role) -> Option<String> {
    // SAFETY: it takes any OID, and returns null or a new C string.
    unsafe { text::from_new_c(pg_sys::GetUserNameFromId(role.into(), true)) }
}

pub fn named(name: &str) -> Option<Role> {
    let name = text::to_c(name);
    let fits = name.count_bytes() < pg_sys::NAMEDATALEN as usize;
    // SAFETY: it takes a C string that fits a name.
    let role = fits.then(|| unsafe { pg_sys::get_role_oid(name.as_ptr(), true) });
    role.filter(|role| *role != Oid::INVALID).map(Oid::to_u32)
}

/// The role with these bytes as its name, or zero for nobody.
fn datum_of(name: &[u8]) -> Datum {
    let fits = name.len() < pg_sys::NAMEDATALEN as usize;
    let role = fits.then(|| named(&text::decode(name))).flatten();
    Datum::from(role.unwrap_or(0))
}

/// The role's name, which is empty for the OID zero that stands for no role.
fn name_in(datum: Datum) -> std::ffi::CString {
    text::to_c(&name_of(datum.value() as Role).unwrap_or_default())
}

/// Exports one of the type's four functions, each of which is strict and takes one argument.
macro_rules! type_function {
    ($name:literal, |$argument:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn entry(info: FunctionCallInfo) -> Datum {
                // SAFETY: this is the entry point. The server checks the types of a type's
                // functions: a C string or a message buffer coming in, and the value going out.
                unsafe {
                    let $argument = (*info).args.as_slice(1)[0].value;
                    boundary(|| Ok($body))
                }
            }

            #[unsafe(export_name = concat!("pg_finfo_", $name))]
            extern "C" fn convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }
        };
    };
}

type_function!("beehive_role_in", |name| {
    datum_of(CStr::from_ptr(name.cast_mut_ptr()).to_bytes())
});

type_function!("beehive_role_out", |role| {
    Datum::from(palloc_copy(name_in(role).as_bytes_with_nul()))
});

type_function!("beehive_role_recv", |message| {
    let message = message.cast_mut_ptr::<pg_sys::StringInfoData>();
    let unread = (*message).len - (*message).cursor;
    let mut length = 0;
    let name = pg_sys::pq_getmsgtext(message, unread, &raw mut length);
    datum_of(CStr::from_ptr(name).to_bytes())
});

type_function!("beehive_role_send", |role| {
    let name = name_in(role);
    let mut message = pg_sys::StringInfoData::default();
    pg_sys::pq_begintypsend(&raw mut message);
    pg_sys::pq_sendtext(&raw mut message, name.as_ptr(), name.count_bytes() as c_int);
    Datum::from(pg_sys::pq_endtypsend(&raw mut message))
});
