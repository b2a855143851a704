//! Reading locks: listings, descriptions, followers and deadlocks.

pub mod deadlock;
pub mod describe;
pub mod filter;
pub mod follow;
pub mod listing;
pub mod usage;
