//! Small safe wrappers of the server. All of the crate's `unsafe` is here.
//!
//! What every wrapper may assume:
//! - It runs on the backend's only thread, inside a transaction unless it says otherwise.
//! - pgrx turns a server error into a panic, and that back into the error at the entry point. The
//!   abort that follows releases every lock, buffer and relation, so `Drop` leaves them alone then.

pub mod backend;
pub mod catalog;
pub mod columns;
pub mod function;
pub mod hooks;
mod index;
mod infallible;
pub mod mutex;
pub mod pinned;
pub mod process;
pub mod report;
pub mod role;
pub mod row;
pub mod scan;
pub mod sequence;
pub mod setting;
pub mod shared;
pub mod table;
pub mod text;
pub mod time;
pub mod transaction;
pub mod value;

/// Runs a destructor's calls into the server, unless an abort is about to do their work.
fn unless_aborting(release: impl FnOnce()) {
    if !std::thread::panicking() {
        release();
    }
}
