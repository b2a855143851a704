//! The server's memory contexts, and Rust's heap when memory runs out.
//!
//! Rust aborts the process if an allocation fails, and the server answers that by restarting every
//! connection. So the backend keeps a reserve of address space, which it never touches. An
//! allocation that fails gives the reserve back and is tried again, and the next [`check`] raises
//! 53200. The reserve is several times the heap in use, because a vector grows by doubling.
//!
//! Catching an error of the server's takes memory too, which [`with_room_for_errors`] provides.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use pgrx::pg_sys::{self, MemoryContext};

use super::report::Report;
use super::scope::Scope;

/// Enough for the largest plan that a rule makes between two checks.
const SMALLEST_RESERVE: usize = 768 << 10;
/// The reserve is at least this many times the heap in use.
const RESERVE_FACTOR: usize = 4;
/// A context that cannot have a larger block settles for one of a megabyte, and malloc asks the
/// kernel for 128 kB more than it needs.
const CUSHION_BYTES: usize = (1024 + 192) << 10;

static CUSHION: AtomicPtr<libc::c_void> = AtomicPtr::new(null_mut());
static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);
static RESERVE: AtomicPtr<libc::c_void> = AtomicPtr::new(null_mut());
static RESERVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_resize(0, layout.size());
        // SAFETY: as the caller promises.
        with_retry(|| unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note_resize(layout.size(), size);
        // SAFETY: as the caller promises. A failed attempt leaves the block as it was.
        with_retry(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note_resize(layout.size(), 0);
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}

/// A backend has one thread, so the count needs no atomic addition.
fn note_resize(old: usize, new: usize) {
    let in_use = BYTES_IN_USE.load(Relaxed);
    BYTES_IN_USE.store(in_use.wrapping_sub(old).wrapping_add(new), Relaxed);
}

fn with_retry(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        return block;
    }
    HAS_FAILED.store(true, Relaxed);
    give_up_reserve();
    allocate()
}

fn give_up_reserve() {
    let reserve = RESERVE.swap(null_mut(), Relaxed);
    if !reserve.is_null() {
        // SAFETY: this is the mapping that `renew_reserve` made, and nothing points into it.
        unsafe { libc::munmap(reserve, RESERVE_BYTES.swap(0, Relaxed)) };
    }
}

/// Runs `work`, and frees a cushion of memory if the server raises an error in it.
///
/// pgrx copies an error that it catches to the current memory context. If that cannot grow, the
/// copy raises another error, which pgrx catches and copies in turn, until the server panics. The
/// server calls the functions that add context to an error before it jumps to any handler.
///
/// The reserve is only the last resort. A heap that has grown into it may never shrink again, and
/// calls fail while there is none. The cushion is part of the heap, so it can be had again.
pub(super) fn with_room_for_errors<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" fn on_report(_: *mut libc::c_void) {
        // SAFETY: the server is making a report. A line for the log has the code 0.
        if unsafe { pg_sys::geterrcode() } == 0 {
            return;
        }
        match CUSHION.swap(null_mut(), Relaxed) {
            cushion if cushion.is_null() => give_up_reserve(),
            // SAFETY: it came from malloc, and nothing points into it.
            cushion => unsafe { libc::free(cushion) },
        }
    }

    struct Restore(*mut pg_sys::ErrorContextCallback);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: a plain variable of this backend.
            unsafe { pg_sys::error_context_stack = self.0 };
        }
    }

    // SAFETY: the entry is taken off the server's list before this frame ends, also by a panic.
    unsafe {
        let mut entry = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(on_report),
            arg: null_mut(),
        };
        let _outer = Restore(entry.previous);
        pg_sys::error_context_stack = &raw mut entry;
        work()
    }
}

/// Raises 53200 if memory has run out, or is about to. Whatever gathers rows calls it for each.
///
/// Only this takes the cushion and the reserve, so a process that makes no call has neither.
pub fn check() {
    if CUSHION.load(Relaxed).is_null() {
        // SAFETY: any size may be asked for, and null stands for no cushion.
        CUSHION.store(unsafe { libc::malloc(CUSHION_BYTES) }, Relaxed);
    }
    let needed = (RESERVE_FACTOR * BYTES_IN_USE.load(Relaxed)).max(SMALLEST_RESERVE / 2);
    if !(needed..=4 * needed).contains(&RESERVE_BYTES.load(Relaxed)) {
        renew_reserve(2 * needed);
    }
}

#[cold]
fn renew_reserve(bytes: usize) {
    give_up_reserve();
    let (access, kind) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANON,
    );
    // SAFETY: a new mapping at an address of the kernel's choice.
    let map = || unsafe { libc::mmap(null_mut(), bytes, access, kind, -1, 0) };
    let reserve = (!HAS_FAILED.swap(false, Relaxed)).then(map);
    match reserve.filter(|reserve| *reserve != libc::MAP_FAILED) {
        Some(reserve) => {
            RESERVE.store(reserve, Relaxed);
            RESERVE_BYTES.store(bytes, Relaxed);
        }
        None => Report::new("53200", "out of memory")
            .detail(format!(
                "The beehive call was using {} bytes.",
                BYTES_IN_USE.load(Relaxed)
            ))
            .hint("Give the server more memory, or work on fewer locks in one transaction.")
            .raise(),
    }
}

/// One of the server's memory contexts, freed when this is dropped or its transaction aborts.
/// No arena is inside another, so freeing one never frees what another's owner points at.
pub(super) struct Arena {
    context: MemoryContext,
    scope: Scope,
}

impl Arena {
    pub fn new() -> Self {
        // SAFETY: in a transaction there is a context for it, and the sizes are the defaults.
        let context = unsafe {
            assert!(!pg_sys::CurTransactionContext.is_null());
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurTransactionContext,
                c"beehive".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        };
        let scope = Scope::current();
        Self { context, scope }
    }

    /// Runs `work` with the server allocating in this arena.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(MemoryContext);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: a plain variable of this backend.
                unsafe { pg_sys::CurrentMemoryContext = self.0 };
            }
        }
        self.scope.assert_current();
        // SAFETY: the context exists, since its scope has not ended.
        let _outer = Restore(unsafe { pg_sys::MemoryContextSwitchTo(self.context) });
        work()
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the context is this value's own, and `enter` has left it.
        (self.scope).release(|| unsafe { pg_sys::MemoryContextDelete(self.context) });
    }
}

/// Runs `work`, and frees what the server allocated meanwhile. The result must not point there.
pub(super) fn temporarily<T>(work: impl FnOnce() -> T) -> T {
    Arena::new().enter(work)
}
