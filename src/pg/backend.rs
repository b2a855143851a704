//! This backend and its connection.

use std::cell::OnceCell;
use std::ffi::c_int;

use beehive_rules::Micros;
use beehive_rules::time::MILLISECOND;
use pgrx::pg_sys;

use super::value::{Blob, Read, Type};
use super::{infallible, text};

unsafe extern "C-unwind" {
    fn pq_check_connection() -> bool;
}

pub fn database() -> u32 {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

pub fn is_standby() -> bool {
    // SAFETY: it reads the server's state.
    unsafe { infallible::RecoveryInProgress() }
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

/// Raises the error of a cancel, a timeout or a termination, if one is due.
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// Sleeps until this backend is woken or signalled, or for `duration`.
pub fn sleep(duration: Micros) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = (duration + MILLISECOND - 1) / MILLISECOND;
    // SAFETY: the latch is this backend's own.
    unsafe {
        let timeout = milliseconds.clamp(0, c_int::MAX.into());
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, timeout, wait_event());
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    check_for_interrupts();
}

/// Ends the backend if its client has closed the connection.
pub fn check_connection() {
    // SAFETY: there is a connection to check, and the server's own check sets the same two flags.
    unsafe {
        let is_open = || pg_sys::ffi::pg_guard_ffi_boundary(|| pq_check_connection());
        if !pg_sys::MyProcPort.is_null() && pg_sys::WaitEventSetCanReportClosed() && !is_open() {
            (pg_sys::ClientConnectionLost, pg_sys::InterruptPending) = (1, 1);
        }
    }
    check_for_interrupts();
}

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

/// Runs `work` and then frees all that it allocated in the server's memory.
/// No value that points there, such as a scan, may leave it.
pub fn with_scratch_memory<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the context is made here and deleted here, or with its parent after an error.
    unsafe {
        let scratch = pg_sys::AllocSetContextCreateInternal(
            pg_sys::CurrentMemoryContext,
            c"beehive".as_ptr(),
            pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
        );
        let outer = pg_sys::MemoryContextSwitchTo(scratch);
        let result = work();
        pg_sys::MemoryContextSwitchTo(outer);
        infallible::MemoryContextDelete(scratch);
        result
    }
}
