//! Rust's heap, and what becomes of it when memory runs out.
//!
//! Rust aborts the process if an allocation fails, and the server answers that by restarting every
//! connection. So the backend keeps a reserve of address space, which it never touches. An
//! allocation that fails gives the reserve back and is tried again, and [`keep_reserve`] then fails
//! once. The reserve is several times the heap in use, because a vector grows by doubling.
//!
//! Catching an error of the server's takes memory too, which [`with_room_for_errors`] provides.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use pgrx::pg_sys;

use super::variable::Override;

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

    // SAFETY: the entry is taken off the server's list before this frame ends, also by a panic.
    unsafe {
        let mut entry = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(on_report),
            arg: null_mut(),
        };
        let _listed = Override::new(&raw mut pg_sys::error_context_stack, &raw mut entry);
        work()
    }
}

pub(super) fn bytes_in_use() -> usize {
    BYTES_IN_USE.load(Relaxed)
}

/// Fits the reserve to the heap. Answers false if memory has run out, or is about to.
///
/// Only this takes the cushion and the reserve, so a process that makes no call has neither.
pub(super) fn keep_reserve() -> bool {
    if CUSHION.load(Relaxed).is_null() {
        // SAFETY: any size may be asked for, and null stands for no cushion.
        CUSHION.store(unsafe { libc::malloc(CUSHION_BYTES) }, Relaxed);
    }
    let needed = (RESERVE_FACTOR * bytes_in_use()).max(SMALLEST_RESERVE / 2);
    (needed..=4 * needed).contains(&RESERVE_BYTES.load(Relaxed)) || renew_reserve(2 * needed)
}

#[cold]
fn renew_reserve(bytes: usize) -> bool {
    give_up_reserve();
    let has_failed = HAS_FAILED.swap(false, Relaxed);
    if has_failed {
        return false;
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: a new mapping at an address of the kernel's choice.
    let reserve = unsafe { libc::mmap(null_mut(), bytes, access, kind, -1, 0) };
    if reserve == libc::MAP_FAILED {
        return false;
    }
    RESERVE.store(reserve, Relaxed);
    RESERVE_BYTES.store(bytes, Relaxed);
    true
}
