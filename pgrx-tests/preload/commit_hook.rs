//! A small extension that runs the SQL in the setting `hook.sql` just before each commit.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::ptr::null_mut;

const XACT_EVENT_PRE_COMMIT: c_int = 5;

type Magic = unsafe extern "C" fn() -> *const c_void;

unsafe extern "C" {
    fn load_external_function(
        file: *const c_char,
        name: *const c_char,
        is_required: bool,
        handle: *mut c_void,
    ) -> Magic;
    fn RegisterXactCallback(callback: unsafe extern "C" fn(c_int, *mut c_void), _: *mut c_void);
    fn GetConfigOption(name: *const c_char, may_miss: bool, restricts: bool) -> *const c_char;
    fn GetTransactionSnapshot() -> *mut c_void;
    fn PushActiveSnapshot(snapshot: *mut c_void);
    fn PopActiveSnapshot();
    fn SPI_connect() -> c_int;
    fn SPI_execute(sql: *const c_char, is_read_only: bool, rows: c_long) -> c_int;
    fn SPI_finish() -> c_int;
}

/// Borrows PL/pgSQL's description of the server, so that one build fits every version.
#[unsafe(no_mangle)]
unsafe extern "C" fn Pg_magic_func() -> *const c_void {
    let (file, name) = (c"$libdir/plpgsql".as_ptr(), c"Pg_magic_func".as_ptr());
    // SAFETY: every library of the server's has that function.
    unsafe { load_external_function(file, name, true, null_mut())() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _PG_init() {
    // SAFETY: the callback has the type that the server expects.
    unsafe { RegisterXactCallback(on_transaction, null_mut()) };
}

unsafe extern "C" fn on_transaction(event: c_int, _: *mut c_void) {
    // SAFETY: queries may run before the commit, and an error jumps over nothing to drop.
    unsafe {
        let sql = GetConfigOption(c"hook.sql".as_ptr(), true, false);
        if event == XACT_EVENT_PRE_COMMIT && sql.as_ref().is_some_and(|first| *first != 0) {
            PushActiveSnapshot(GetTransactionSnapshot());
            SPI_connect();
            SPI_execute(sql, false, 0);
            SPI_finish();
            PopActiveSnapshot();
        }
    }
}
