//! Small safe wrappers of the server. All of the crate's `unsafe` is here, and nothing here calls
//! the layers above, other than through functions that they pass in.
//!
//! What every wrapper may assume:
//! - It runs on the backend's only thread, inside a transaction unless it says otherwise.
//! - An error of the server's becomes a Rust panic, and an error again at the entry point. The
//!   abort that follows releases every lock, buffer and relation, so `Drop` leaves them alone then.
//! - A value that stands for one of the server's resources has a [`scope::Scope`], and panics
//!   rather than touch a resource that the server has released.

pub mod backend;
mod bindings;
pub mod catalog;
pub mod columns;
pub mod function;
mod heap;
pub mod hooks;
mod index;
pub mod memory;
pub mod mutex;
pub mod page;
pub mod process;
mod purge;
mod relation;
pub mod replication;
pub mod report;
pub mod role;
pub mod row;
pub mod scan;
mod scope;
pub mod sequence;
pub mod server_setting;
pub mod setting;
mod shape;
pub mod shared;
pub mod standbys;
pub mod statements;
pub mod table;
pub mod table_lock;
pub mod text;
pub mod time;
pub mod transaction;
mod trigger;
pub mod value;
mod variable;
