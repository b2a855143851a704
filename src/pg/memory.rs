//! The server's memory contexts, and the error for a lack of memory.

use pgrx::pg_sys::{self, MemoryContext};

use super::heap;
use super::report::Report;
use super::scope::Scope;
use super::variable::Override;

/// Raises 53200 if memory has run out, or is about to. Whatever gathers rows calls it for each.
pub fn check() {
    if !heap::keep_reserve() {
        out_of_memory();
    }
}

#[cold]
fn out_of_memory() -> ! {
    let bytes = heap::bytes_in_use();
    Report::new("53200", "out of memory")
        .detail(format!("The beehive call was using {bytes} bytes."))
        .hint("Give the server more memory, or work on fewer locks in one transaction.")
        .raise()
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
        self.scope.assert_current();
        // SAFETY: the context exists, since its scope has not ended.
        let _inside = unsafe { Override::new(&raw mut pg_sys::CurrentMemoryContext, self.context) };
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
