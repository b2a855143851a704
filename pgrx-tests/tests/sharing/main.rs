//! Sharing things out: the permits of a lock, a tree of paths, and shards among a group.

mod capacity;
mod paths;
mod shards;
