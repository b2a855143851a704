//! The server calling back: when the library is loaded, a transaction ends, or the backend exits.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pgrx::pg_sys::{self, Datum, SubXactEvent, XactEvent};

use super::report::{Report, boundary};
use super::transaction::SubId;
use super::{catalog, page};

/// How a transaction has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Commit,
    /// The transaction was rolled back, or prepared with no change of beehive's in it.
    Abort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statement {
    /// `DISCARD ALL`, by which a pooler hands the connection to its next client.
    DiscardAll,
    Other,
}

pub struct Hooks {
    /// Runs just before the commit. It may still read and write, and fail the transaction.
    pub before_commit: fn() -> Result<(), Report>,
    pub before_prepare: fn() -> Result<(), Report>,
    /// Other backends can see by now how the transaction ended, though it still has its locks.
    /// Neither this hook nor the next may fail. The number is the end of the WAL of a row that has
    /// just been overwritten, as [`super::table::Table::overwrite_after_commit`] asked.
    pub after_transaction: fn(End, Option<u64>),
    pub after_rollback_of: fn(SubId),
    /// See [`super::statements`].
    pub after_statement: fn(Statement),
    /// See [`call_after_message`]. It must not call the server.
    pub after_message: fn(),
    /// See [`call_at_disconnect`].
    pub at_disconnect: fn(),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// Exports the library's `_PG_init`, which calls this function for the [`Hooks`].
macro_rules! on_load {
    ($load:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn _PG_init() {
            // SAFETY: this is the entry point.
            unsafe { $crate::pg::hooks::install($load) }
        }
    };
}
pub(crate) use on_load;

/// # Safety
/// As for [`boundary`].
pub unsafe fn install(load: fn() -> Hooks) {
    // SAFETY: as the caller promises. The library is never unloaded, so the callbacks stay valid.
    unsafe {
        boundary(|| {
            std::panic::set_hook(Box::new(log_if_a_bug));
            let is_first_load = HOOKS.set(load()).is_ok();
            if is_first_load {
                pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
                pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
                pg_sys::CacheRegisterRelcacheCallback(Some(catalog::on_invalidation), 0.into());
            }
            Ok(())
        });
    }
}

/// A server error that passes through Rust is a panic too, but has no message. pgrx's own hook
/// would give it a backtrace wherever `RUST_BACKTRACE` happens to be set.
fn log_if_a_bug(panic: &std::panic::PanicHookInfo) {
    if panic.payload().is::<&str>() || panic.payload().is::<String>() {
        eprintln!("beehive {panic}");
    }
}

/// # Safety
/// As for [`boundary`].
pub(super) unsafe fn notify(call: impl FnOnce(&Hooks)) {
    // SAFETY: as the caller promises.
    unsafe { boundary(|| Ok(HOOKS.get().map(call))) };
}

/// From the first call of [`on_transaction`] for a transaction to the last, the server may be
/// walking its list of callbacks, which must then be left alone.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Puts `before_commit` ahead of every other extension's. The server calls the latest first.
pub fn move_to_front() {
    // The argument tells the two registrations apart while there are two.
    static ARGUMENT: AtomicUsize = AtomicUsize::new(0);
    if !IS_ENDING.load(Relaxed) {
        let old = ARGUMENT.load(Relaxed);
        let new = old ^ 1;
        // SAFETY: the server is not walking the list, and the callback ignores its argument.
        unsafe {
            pg_sys::RegisterXactCallback(Some(on_transaction), new as *mut c_void);
            pg_sys::UnregisterXactCallback(Some(on_transaction), old as *mut c_void);
        }
        ARGUMENT.store(new, Relaxed);
    }
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    let Some(hooks) = HOOKS.get() else { return };
    let end = |end| {
        let overwrite = || page::overwrite_after_commit(end == End::Commit);
        // SAFETY: this is the entry point.
        unsafe { notify(|hooks| (hooks.after_transaction)(end, overwrite())) };
        IS_ENDING.store(false, Relaxed);
    };
    IS_ENDING.store(true, Relaxed);
    match event {
        // SAFETY: this is the entry point.
        XactEvent::XACT_EVENT_PRE_COMMIT => unsafe { boundary(hooks.before_commit) },
        // SAFETY: as above.
        XactEvent::XACT_EVENT_PRE_PREPARE => unsafe { boundary(hooks.before_prepare) },
        XactEvent::XACT_EVENT_COMMIT => end(End::Commit),
        XactEvent::XACT_EVENT_ABORT | XactEvent::XACT_EVENT_PREPARE => end(End::Abort),
        _ => {}
    }
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubId,
    _parent: SubId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        // SAFETY: this is the entry point.
        unsafe { notify(|hooks| (hooks.after_rollback_of)(id)) };
    }
}

/// Has `after_message` called once, when the backend has finished with the client's present
/// message and turns to the next. That is when it resets the memory for messages.
pub fn call_after_message() {
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    static mut CALLBACK: pg_sys::MemoryContextCallback = pg_sys::MemoryContextCallback {
        func: Some(fire),
        arg: null_mut(),
        next: null_mut(),
    };

    unsafe extern "C-unwind" fn fire(_: *mut c_void) {
        IS_ARMED.store(false, Relaxed);
        // SAFETY: this is the entry point.
        unsafe { notify(|hooks| (hooks.after_message)()) };
    }

    // SAFETY: the callback is static, and in the context's list at most once.
    unsafe {
        if !pg_sys::MessageContext.is_null() && !IS_ARMED.load(Relaxed) {
            IS_ARMED.store(true, Relaxed);
            pg_sys::MemoryContextRegisterResetCallback(pg_sys::MessageContext, &raw mut CALLBACK);
        }
    }
}

/// Has `at_disconnect` called if the backend exits because its client has gone, but not if it is
/// terminated or the server stops.
pub fn call_at_disconnect() {
    static IS_ARMED: AtomicBool = AtomicBool::new(false);

    unsafe extern "C-unwind" fn fire(exit_code: c_int, _: Datum) {
        if exit_code == 0 {
            // SAFETY: this is the entry point.
            unsafe { notify(|hooks| (hooks.at_disconnect)()) };
        }
    }

    if !IS_ARMED.load(Relaxed) {
        IS_ARMED.store(true, Relaxed);
        // SAFETY: the callback has the type that the server expects.
        unsafe { pg_sys::before_shmem_exit(Some(fire), 0.into()) };
    }
}
