//! Reading locks: listings, descriptions, followers, deadlocks and past holds.

pub mod deadlock;
pub mod describe;
pub mod filter;
pub mod follow;
pub mod listing;
pub mod past;
pub mod usage;
