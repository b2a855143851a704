//! Roles, and the column type that refers to one.
//!
//! `role_id` is stored as an OID, which survives a rename, and dumped as a name, which survives a
//! restore. Unlike `regrole` it restores a role that is missing, or was dropped, as nobody.

use std::ffi::c_char;

use beehive_rules::Role;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid, Pg_finfo_record};

use super::report::boundary;
use super::value::palloc_copy;
use super::{infallible, text};

pub const DATABASE_OWNER: Role = pg_sys::ROLE_PG_DATABASE_OWNER;

/// `current_user`
pub fn current() -> Role {
    // SAFETY: it reads this backend's state.
    unsafe { infallible::GetUserId() }.to_u32()
}

/// A superuser has the privileges of every role.
pub fn has_privileges_of(member: Role, role: Role) -> bool {
    // SAFETY: catalog lookups, which take any OID.
    unsafe { pg_sys::has_privs_of_role(member.into(), role.into()) }
}

pub fn name_of(role: Role) -> Option<String> {
    // SAFETY: it takes any OID, and returns null or a C string.
    unsafe { text::from_c(pg_sys::GetUserNameFromId(role.into(), true)) }
}

pub fn named(name: &str) -> Option<Role> {
    let name = text::to_c(name);
    let fits = name.count_bytes() < pg_sys::NAMEDATALEN as usize;
    // SAFETY: it takes a C string that fits a name.
    let role = fits.then(|| unsafe { pg_sys::get_role_oid(name.as_ptr(), true) });
    role.filter(|role| *role != Oid::INVALID).map(Oid::to_u32)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn beehive_role_in(info: FunctionCallInfo) -> Datum {
    // SAFETY: this is the entry point, of a strict function of one C string.
    unsafe {
        boundary(|| {
            let name = (*info).args.as_slice(1)[0].value.cast_mut_ptr::<c_char>();
            let role = text::from_c(name).and_then(|name| named(&name));
            Ok(Datum::from(role.unwrap_or(0)))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn beehive_role_out(info: FunctionCallInfo) -> Datum {
    // SAFETY: this is the entry point, of a strict function of one `role_id`.
    unsafe {
        boundary(|| {
            let role = (*info).args.as_slice(1)[0].value.value() as Role;
            let name = text::to_c(&name_of(role).unwrap_or_default());
            Ok(Datum::from(palloc_copy(name.as_bytes_with_nul())))
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_beehive_role_in() -> &'static Pg_finfo_record {
    &Pg_finfo_record { api_version: 1 }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_beehive_role_out() -> &'static Pg_finfo_record {
    pg_finfo_beehive_role_in()
}
