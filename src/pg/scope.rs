//! For how long the server's resources, such as an open table or a pinned buffer, may be used.
//!
//! The server releases them when their transaction or subtransaction ends, which Rust's lifetimes
//! cannot express. So each call from the server, and each (sub)transaction that beehive itself
//! begins, is a scope with a number of its own, and a resource is usable only in the scope that
//! acquired it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope(u64);

// In a shared library, each use of a thread-local variable is a function call.
static CURRENT: AtomicU64 = AtomicU64::new(0);
static LAST: AtomicU64 = AtomicU64::new(0);

impl Scope {
    pub fn current() -> Self {
        Self(CURRENT.load(Relaxed))
    }

    /// Begins a new scope, and returns the one that it suspends.
    pub fn begin() -> Self {
        let suspended = Self::current();
        let new = LAST.load(Relaxed) + 1;
        LAST.store(new, Relaxed);
        CURRENT.store(new, Relaxed);
        suspended
    }

    /// Ends the current scope, and goes back to this suspended one.
    pub fn resume(self) {
        CURRENT.store(self.0, Relaxed);
    }

    pub fn assert_current(self) {
        assert!(self == Self::current(), "a resource outlived its scope");
    }

    /// Runs a destructor's calls into the server, unless an abort has done or will do their work.
    pub fn release(self, release: impl FnOnce()) {
        if self == Self::current() && !std::thread::panicking() {
            release();
        }
    }
}
