//! For how long the server's resources, such as an open table or a pinned buffer, may be used.
//!
//! The server releases them when their transaction or subtransaction ends, which Rust's lifetimes
//! cannot express. So each call from the server, and each (sub)transaction that beehive itself
//! begins, is a scope with a number of its own, and a resource is usable only in the scope that
//! acquired it.

use std::cell::Cell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope(u64);

thread_local! {
    static CURRENT: Cell<Scope> = const { Cell::new(Scope(0)) };
    static LAST: Cell<u64> = const { Cell::new(0) };
}

impl Scope {
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Begins a new scope, and returns the one that it suspends.
    pub fn begin() -> Self {
        LAST.set(LAST.get() + 1);
        CURRENT.replace(Self(LAST.get()))
    }

    /// Ends the current scope, and goes back to this suspended one.
    pub fn resume(self) {
        CURRENT.set(self);
    }

    pub fn assert_current(self) {
        assert!(self == CURRENT.get(), "a resource outlived its scope");
    }

    /// Runs a destructor's calls into the server, unless an abort has done or will do their work.
    pub fn release(self, release: impl FnOnce()) {
        if self == CURRENT.get() && !std::thread::panicking() {
            release();
        }
    }
}
