//! Memory that all backends share, made on first use so that nothing needs preloading.
//!
//! A few bytes of the server's spare memory anchor a dynamic segment. A crash clears both.

use std::ffi::{CStr, c_int};
use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;
use pgrx::pg_sys::{self, Datum, LWLock, LWLockMode};

use super::unless_aborting;

/// One header `H`, and for each backend a part `O` that is open to all and a part `L` that is
/// behind the segment's one lock. All start as zeros, and none may point into a backend's memory.
pub struct Segment<H: 'static, O: 'static, L: 'static> {
    pub header: &'static H,
    pub open: &'static [O],
    locked: *mut [L],
    lock: *mut LWLock,
}

#[repr(C)]
struct Anchor {
    handle: pg_sys::dsm_handle,
    lock: LWLock,
}

impl<H: Zeroable + Sync, O: Zeroable + Sync, L: Zeroable + Send> Segment<H, O, L> {
    /// Maps the segment called `name`, which must always have the same types. `on_detach` runs as
    /// the backend exits, after its last transaction; the segment must not be used after it.
    pub fn attach(name: &'static CStr, on_detach: fn()) -> Self {
        const ADDIN_SHMEM_INIT_LOCK: usize = 21;
        // SAFETY: the anchor and the segment are set up once, under the lock meant for that. The
        // three parts lie apart within the segment, aligned, and zeros are valid for their types.
        unsafe {
            let backends = pg_sys::MaxBackends as usize;
            let open_at = size_of::<H>().next_multiple_of(align_of::<O>());
            let locked_at = (open_at + backends * size_of::<O>()).next_multiple_of(align_of::<L>());
            let size = locked_at + backends * size_of::<L>();

            let setup = &raw mut (*pg_sys::MainLWLockArray.add(ADDIN_SHMEM_INIT_LOCK)).lock;
            let setup = Held::new(setup, LWLockMode::LW_EXCLUSIVE);
            let mut is_found = false;
            let anchor =
                pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<Anchor>(), &raw mut is_found);
            let anchor = anchor.cast::<Anchor>();
            if !is_found {
                (*anchor).handle = 0;
                pg_sys::LWLockInitialize(&raw mut (*anchor).lock, pg_sys::LWLockNewTrancheId());
            }
            let segment = if (*anchor).handle == 0 {
                let segment = pg_sys::dsm_create(size, 0);
                pg_sys::dsm_segment_address(segment).write_bytes(0, size);
                pg_sys::dsm_pin_segment(segment);
                (*anchor).handle = pg_sys::dsm_segment_handle(segment);
                segment
            } else {
                pg_sys::dsm_attach((*anchor).handle)
            };
            drop(setup);

            assert!(!segment.is_null() && pg_sys::dsm_segment_map_length(segment) >= size);
            pg_sys::dsm_pin_mapping(segment);
            pg_sys::on_dsm_detach(segment, Some(detach), Datum::from(on_detach as usize));
            pg_sys::LWLockRegisterTranche(c_int::from((*anchor).lock.tranche), c"beehive".as_ptr());
            let base = pg_sys::dsm_segment_address(segment).cast::<u8>();
            Self {
                header: &*base.cast(),
                open: std::slice::from_raw_parts(base.add(open_at).cast(), backends),
                locked: std::ptr::slice_from_raw_parts_mut(base.add(locked_at).cast(), backends),
                lock: &raw mut (*anchor).lock,
            }
        }
    }

    /// This and [`Self::write`] panic if this backend has the lock already.
    pub fn read(&self) -> Locked<L, false> {
        self.locked(LWLockMode::LW_SHARED)
    }

    pub fn write(&self) -> Locked<L, true> {
        self.locked(LWLockMode::LW_EXCLUSIVE)
    }

    fn locked<const IS_EXCLUSIVE: bool>(&self, mode: LWLockMode::Type) -> Locked<L, IS_EXCLUSIVE> {
        Locked {
            parts: self.locked,
            // SAFETY: `attach` has initialised the lock.
            _held: unsafe { Held::new(self.lock, mode) },
        }
    }
}

unsafe extern "C-unwind" fn detach(_: *mut pg_sys::dsm_segment, callback: Datum) {
    // SAFETY: this is the entry point, and `attach` made the datum of a `fn()`.
    unsafe {
        super::report::boundary(|| {
            std::mem::transmute::<usize, fn()>(callback.value())();
            Ok(())
        });
    }
}

/// Every backend's locked part, for as long as the lock is held.
pub struct Locked<L, const IS_EXCLUSIVE: bool> {
    parts: *mut [L],
    _held: Held,
}

impl<L, const IS_EXCLUSIVE: bool> Deref for Locked<L, IS_EXCLUSIVE> {
    type Target = [L];

    fn deref(&self) -> &[L] {
        // SAFETY: the lock keeps out every writer.
        unsafe { &*self.parts }
    }
}

impl<L> DerefMut for Locked<L, true> {
    fn deref_mut(&mut self) -> &mut [L] {
        // SAFETY: the lock keeps out everyone else.
        unsafe { &mut *self.parts }
    }
}

struct Held(*mut LWLock);

impl Held {
    /// # Safety
    /// `lock` is initialised.
    unsafe fn new(lock: *mut LWLock, mode: LWLockMode::Type) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            assert!(!pg_sys::LWLockHeldByMe(lock), "the board is locked twice");
            pg_sys::LWLockAcquire(lock, mode);
        }
        Self(lock)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: this value holds the lock.
        unless_aborting(|| unsafe { pg_sys::LWLockRelease(self.0) });
    }
}
