//! Memory that all backends share, made on first use so that nothing needs preloading.
//!
//! An *anchor*, a few bytes of the server's spare shared memory, has the handle of a dynamic
//! segment and the lock on it. A crash clears both. Each version of the library has an anchor of
//! its own, since one cluster may have databases at two versions.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use pgrx::pg_sys::{self, Datum, LWLock, LWLockMode};

use super::bindings;
use super::report::{Report, boundary};

const ANCHOR: &CStr = match CStr::from_bytes_with_nul(
    concat!("beehive ", env!("CARGO_PKG_VERSION"), "\0").as_bytes(),
) {
    Ok(name) => name,
    Err(_) => panic!("a version has no zero byte"),
};

/// The checksum of this library's sources and compiler. Two builds that differ in it may lay the
/// segment out differently, or mean other things by it, so they never share one.
static BUILD: &str = concat!("beehive build ", env!("BEEHIVE_BUILD_FINGERPRINT"));

/// A type that may be in shared memory.
///
/// # Safety
/// Zeros are a valid value of it, and it has no pointer into a backend's own memory.
pub unsafe trait Shareable: Sync + 'static {}

macro_rules! shareable_plainly {
    // SAFETY: numbers and booleans, for which zeros are valid.
    ($($plain:ty),*) => {$(unsafe impl Shareable for $plain {})*};
}
shareable_plainly!(bool, u8, i32, u32, i64, u64, usize);
shareable_plainly!(
    AtomicBool,
    AtomicU8,
    AtomicU32,
    AtomicI64,
    AtomicU64,
    AtomicUsize
);

// SAFETY: an array has nothing but its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Defines structs that are [`Shareable`]. It compiles only if each field is.
macro_rules! shareable {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$doc:meta])* $field_visibility:vis $field:ident: $kind:ty,)*
        }
    )*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[$doc])* $field_visibility $field: $kind,)*
        }

        // SAFETY: the struct has nothing but these fields.
        #[allow(unsafe_code)]
        unsafe impl $crate::pg::shared::Shareable for $name
        where
            $($kind: $crate::pg::shared::Shareable,)*
        {
        }
    )*};
}
pub(crate) use shareable;

/// The anchor. Every build of a version must be able to read it, so its layout never changes.
#[repr(C)]
struct Anchor {
    /// Zero until there is a segment.
    handle: pg_sys::dsm_handle,
    /// How many backends have mapped the segment.
    users: AtomicU32,
    /// The [`BUILD`] that made the segment, padded with zeros.
    build: [u8; 48],
    lock: LWLock,
}

/// One header `H`, and for each backend a part `A` of atomics that any backend may use at any
/// time, and a part `L` that is behind the segment's one lock. All start as zeros.
pub struct Segment<H: 'static, A: 'static, L: 'static> {
    header: &'static H,
    atomic: &'static [A],
    locked: *mut [L],
    anchor: *mut Anchor,
}

thread_local! {
    /// Set for as long as this backend has the segment mapped.
    static ON_DETACH: Cell<Option<fn()>> = const { Cell::new(None) };
}

impl<H: Shareable, A: Shareable, L: Shareable> Segment<H, A, L> {
    /// Maps the segment, which a backend does once. `on_detach` runs as the backend exits, after
    /// its last transaction, and the segment must not be used after that.
    pub fn attach(on_detach: fn()) -> Self {
        assert!(ON_DETACH.get().is_none(), "the segment is mapped twice");
        // SAFETY: the anchor and the segment are set up under the lock meant for that, by this very
        // build. The three parts lie apart within the segment, aligned, and zeros are valid there.
        unsafe {
            let backends = pg_sys::MaxBackends as usize;
            let atomic_at = size_of::<H>().next_multiple_of(align_of::<A>());
            let locked_at =
                (atomic_at + backends * size_of::<A>()).next_multiple_of(align_of::<L>());
            let size = locked_at + backends * size_of::<L>();

            let setup = lock_setup();
            let anchor = find_anchor();
            let segment = map(anchor, size);
            assert!(!segment.is_null() && pg_sys::dsm_segment_map_length(segment) >= size);
            pg_sys::dsm_pin_mapping(segment);
            pg_sys::on_dsm_detach(segment, Some(detach), Datum::from(anchor));
            (*anchor).users.fetch_add(1, SeqCst);
            drop(setup);

            ON_DETACH.set(Some(on_detach));
            pg_sys::LWLockRegisterTranche(c_int::from((*anchor).lock.tranche), c"beehive".as_ptr());
            let base = pg_sys::dsm_segment_address(segment).cast::<u8>();
            Self {
                header: &*base.cast(),
                atomic: std::slice::from_raw_parts(base.add(atomic_at).cast(), backends),
                locked: std::ptr::slice_from_raw_parts_mut(base.add(locked_at).cast(), backends),
                anchor,
            }
        }
    }

    fn assert_mapped(&self) {
        assert!(ON_DETACH.get().is_some(), "the segment has been unmapped");
    }

    pub fn header(&self) -> &H {
        self.assert_mapped();
        self.header
    }

    pub fn atomic(&self) -> &[A] {
        self.assert_mapped();
        self.atomic
    }

    /// This and [`Self::write`] panic if this backend has the lock already.
    pub fn read(&self) -> Locked<'_, L, false> {
        self.locked(LWLockMode::LW_SHARED)
    }

    pub fn write(&self) -> Locked<'_, L, true> {
        self.locked(LWLockMode::LW_EXCLUSIVE)
    }

    fn locked<const IS_EXCLUSIVE: bool>(
        &self,
        mode: LWLockMode::Type,
    ) -> Locked<'_, L, IS_EXCLUSIVE> {
        self.assert_mapped();
        Locked {
            parts: &self.locked,
            // SAFETY: the anchor's lock has been initialised.
            _held: unsafe { HeldLock::new(&raw mut (*self.anchor).lock, mode) },
        }
    }
}

/// The server's lock for setting up extensions' shared memory.
fn lock_setup() -> HeldLock {
    // SAFETY: this is the server's macro `AddinShmemInitLock`.
    unsafe {
        let lock = pg_sys::MainLWLockArray.byte_add(bindings::ADDIN_SHMEM_INIT_LOCK_OFFSET);
        HeldLock::new(lock.cast(), LWLockMode::LW_EXCLUSIVE)
    }
}

/// Finds or makes the anchor.
///
/// # Safety
/// The caller has the lock of [`lock_setup`].
unsafe fn find_anchor() -> *mut Anchor {
    let mut is_found = false;
    // SAFETY: it takes a C string, and returns memory of this size.
    let find = || unsafe {
        pg_sys::ShmemInitStruct(ANCHOR.as_ptr(), size_of::<Anchor>(), &raw mut is_found)
    };
    // The server's lock table grows into the same spare memory, and never gives it back.
    let anchor = catch_unwind(AssertUnwindSafe(find)).unwrap_or_else(|_| {
        Report::new("53200", "out of shared memory for beehive")
            .detail("The server's lock table has used up the spare memory that beehive starts in.")
            .hint("Restart the server. Adding beehive to shared_preload_libraries prevents this.")
            .raise()
    });
    let anchor = anchor.cast::<Anchor>();
    if !is_found {
        // SAFETY: the memory is new, and the caller's lock keeps others out.
        unsafe {
            anchor.write_bytes(0, 1);
            pg_sys::LWLockInitialize(&raw mut (*anchor).lock, pg_sys::LWLockNewTrancheId());
        }
    }
    anchor
}

/// Maps the anchor's segment, or a new one if that is another build's and no longer in use.
///
/// # Safety
/// The caller has the lock of [`lock_setup`], and `anchor` is initialised.
unsafe fn map(anchor: *mut Anchor, size: usize) -> *mut pg_sys::dsm_segment {
    let mut build = [0; 48];
    let own = std::hint::black_box(BUILD).as_bytes();
    build[..own.len()].copy_from_slice(own);
    // SAFETY: as the caller promises.
    unsafe {
        if (*anchor).handle != 0 && (*anchor).build == build {
            return pg_sys::dsm_attach((*anchor).handle);
        }
        match (*anchor).users.load(SeqCst) {
            0 => {}
            users => another_build(users).raise(),
        }
        let segment = pg_sys::dsm_create(size, 0);
        pg_sys::dsm_segment_address(segment).write_bytes(0, size);
        pg_sys::dsm_pin_segment(segment);
        let replaced = (&raw mut (*anchor).handle).replace(pg_sys::dsm_segment_handle(segment));
        (*anchor).build = build;
        if replaced != 0 {
            pg_sys::dsm_unpin_segment(replaced);
        }
        segment
    }
}

fn another_build(users: u32) -> Report {
    let version = env!("CARGO_PKG_VERSION");
    Report::new(
        "42P16",
        format!("another build of beehive {version} is in use in this server"),
    )
    .detail(format!(
        "The library's file has been replaced, and {users} connections use the other build."
    ))
    .hint("Close those connections, restart the server, or put the earlier file back.")
}

unsafe extern "C-unwind" fn detach(_: *mut pg_sys::dsm_segment, anchor: Datum) {
    // SAFETY: this is the entry point, and `attach` made the datum of the anchor.
    unsafe {
        boundary(|| {
            ON_DETACH.get().inspect(|on_detach| on_detach());
            ON_DETACH.set(None);
            (*anchor.cast_mut_ptr::<Anchor>())
                .users
                .fetch_sub(1, SeqCst);
            Ok(())
        });
    }
}

/// If the library is being preloaded, has the server make the anchor as it starts.
pub fn anchor_at_start() {
    static mut NEXT: pg_sys::shmem_startup_hook_type = None;

    unsafe extern "C-unwind" fn at_start() {
        // SAFETY: this is the entry point, and it has nothing to drop while the next hook runs.
        unsafe {
            if let Some(next) = NEXT {
                next();
            }
            boundary(|| {
                let _setup = lock_setup();
                find_anchor();
                Ok(())
            });
        }
    }

    // SAFETY: plain variables, which only the postmaster sets, once.
    unsafe {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        if pg_sys::process_shared_preload_libraries_in_progress && !IS_INSTALLED.load(SeqCst) {
            IS_INSTALLED.store(true, SeqCst);
            NEXT = (&raw mut pg_sys::shmem_startup_hook).replace(Some(at_start));
        }
    }
}

/// Every backend's locked part, for as long as the lock is held.
pub struct Locked<'a, L, const IS_EXCLUSIVE: bool> {
    parts: &'a *mut [L],
    _held: HeldLock,
}

impl<L, const IS_EXCLUSIVE: bool> Deref for Locked<'_, L, IS_EXCLUSIVE> {
    type Target = [L];

    fn deref(&self) -> &[L] {
        // SAFETY: the lock keeps out every writer.
        unsafe { &**self.parts }
    }
}

impl<L> DerefMut for Locked<'_, L, true> {
    fn deref_mut(&mut self) -> &mut [L] {
        // SAFETY: the lock keeps out everyone else.
        unsafe { &mut **self.parts }
    }
}

/// One of the server's lightweight locks, which this backend holds.
struct HeldLock(*mut LWLock);

impl HeldLock {
    /// # Safety
    /// `lock` is initialised.
    unsafe fn new(lock: *mut LWLock, mode: LWLockMode::Type) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            assert!(!pg_sys::LWLockHeldByMe(lock), "a lock is taken twice");
            pg_sys::LWLockAcquire(lock, mode);
        }
        Self(lock)
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        // After an error the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: this value holds the lock.
            unsafe { pg_sys::LWLockRelease(self.0) };
        }
    }
}
