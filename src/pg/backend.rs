//! This backend and its connection.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::ptr::NonNull;

use beehive_rules::Micros;
use beehive_rules::time::MILLISECOND;
use pgrx::pg_sys;

use super::value::{Blob, Read, Type};
use super::{bindings, memory, text};

/// The OID of the database that this backend is connected to.
pub fn database() -> u32 {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

pub fn database_name() -> String {
    // SAFETY: a catalog lookup, which returns null or a new C string.
    let name = unsafe { text::from_new_c(pg_sys::get_database_name(pg_sys::MyDatabaseId)) };
    name.unwrap_or_default()
}

pub fn is_standby() -> bool {
    bindings::RecoveryInProgress()
}

pub fn client_address() -> Option<Blob> {
    thread_local!(static ADDRESS: OnceCell<Option<Blob>> = const { OnceCell::new() });
    // SAFETY: the function takes nothing, and returns an inet or NULL.
    let look_up = || unsafe {
        let address = pgrx::direct_function_call_as_datum(pg_sys::inet_client_addr, &[]);
        address.map(|address| Blob::read(address, Type::Inet))
    };
    ADDRESS.with(|address| address.get_or_init(look_up).clone())
}

pub fn application_name() -> Option<String> {
    // SAFETY: a setting is null or a C string.
    unsafe { text::from_c(pg_sys::application_name) }
}

pub fn random() -> u128 {
    let mut bytes = [0; 16];
    // SAFETY: the pointer and the length are those of one array.
    let is_filled = unsafe { pg_sys::pg_strong_random(bytes.as_mut_ptr().cast(), bytes.len()) };
    assert!(is_filled, "could not generate random bytes");
    u128::from_ne_bytes(bytes)
}

/// Whether this backend is a parallel worker, or is running a parallel query.
pub fn is_in_parallel_query() -> bool {
    // SAFETY: both read this backend's state.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 || pg_sys::IsInParallelMode() }
}

/// Raises the error of a cancel, a timeout, a termination or a lack of memory, if one is due.
pub fn check_for_interrupts() {
    memory::check();
    pgrx::check_for_interrupts!();
}

/// Sleeps until this backend is woken or signalled, or for `duration`. Ends the backend if its
/// client closes the connection meanwhile.
pub fn sleep(duration: Micros) {
    let mut events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = duration.saturating_add(MILLISECOND - 1) / MILLISECOND;
    let timeout = milliseconds.clamp(0, c_int::MAX.into());
    // SAFETY: the latch is this backend's own, and so is the `Port`, if there is one. The server's
    // own check of the connection sets the same two flags.
    unsafe {
        let socket = NonNull::new(pg_sys::MyProcPort).map_or(pg_sys::PGINVALID_SOCKET, |port| {
            port.byte_add(bindings::PORT_SOCKET_OFFSET).cast().read()
        });
        if socket != pg_sys::PGINVALID_SOCKET && pg_sys::WaitEventSetCanReportClosed() {
            events |= pg_sys::WL_SOCKET_CLOSED;
        }
        let latch = pg_sys::MyLatch;
        let event = wait_event();
        let found = pg_sys::WaitLatchOrSocket(latch, events as c_int, socket, timeout, event);
        pg_sys::ResetLatch(latch);
        if found & pg_sys::WL_SOCKET_CLOSED as c_int != 0 {
            pg_sys::ClientConnectionLost = 1;
            pg_sys::InterruptPending = 1;
        }
    }
    check_for_interrupts();
}

/// Ends the backend if its client has closed the connection.
pub fn check_connection() {
    // SAFETY: there is a connection to check, and the server's own check sets the same two flags.
    unsafe {
        let is_open = || pg_sys::ffi::pg_guard_ffi_boundary(|| bindings::pq_check_connection());
        if !pg_sys::MyProcPort.is_null() && pg_sys::WaitEventSetCanReportClosed() && !is_open() {
            pg_sys::ClientConnectionLost = 1;
            pg_sys::InterruptPending = 1;
        }
    }
    check_for_interrupts();
}

const CONNECTION_ID: &std::ffi::CStr = c"beehive connection id";

/// The id that this connection has in every version of the library that it has loaded.
/// The first version to ask makes it.
pub fn connection_id(make: impl FnOnce() -> String) -> String {
    // SAFETY: the variable is null or a C string that lasts as long as the backend, by the
    // agreement of all versions. It takes a C string as its name.
    unsafe {
        let variable = pg_sys::find_rendezvous_variable(CONNECTION_ID.as_ptr());
        if (*variable).is_null() {
            *variable = text::to_c(&make()).into_raw().cast();
        }
        text::from_c((*variable).cast()).unwrap_or_default()
    }
}

/// Has the next [`connection_id`] make a new one.
pub fn forget_connection_id() {
    // SAFETY: the variable is null or from `CString::into_raw`, which allocates with malloc.
    unsafe {
        let variable = pg_sys::find_rendezvous_variable(CONNECTION_ID.as_ptr());
        libc::free(variable.replace(std::ptr::null_mut()));
    }
}

/// What `pg_stat_activity` shows for a sleeping call.
#[cfg(any(feature = "pg15", feature = "pg16"))]
fn wait_event() -> u32 {
    pg_sys::PG_WAIT_EXTENSION
}

#[cfg(not(any(feature = "pg15", feature = "pg16")))]
fn wait_event() -> u32 {
    thread_local!(static EVENT: OnceCell<u32> = const { OnceCell::new() });
    // SAFETY: it takes a C string, and gives the same event for the same name.
    let register = || unsafe { pg_sys::WaitEventExtensionNew(c"BeehiveLock".as_ptr()) };
    EVENT.with(|event| *event.get_or_init(register))
}
