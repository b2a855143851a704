//! Safe or loud: no ordinary act of an administrator, a driver or a pooler silently weakens a
//! promise, and no call takes the server down.

mod amcheck;
mod binary_copy;
mod commit_hooks;
mod eviction;
mod failover;
mod foreign_tables;
mod huge_arguments;
mod index_swap;
mod installer;
mod keep_alive;
mod memory;
mod own_holds;
mod parallel;
mod procedure;
mod rebuilt_indexes;
mod rewrites;
mod schema_changes;
mod settings;
mod shared_memory;
mod support;
mod table_locks;
mod unconfirmed;
mod wal;
