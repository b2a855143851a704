//! beehive makes PostgreSQL a cluster's lock service.
//!
//! Calls flow one way. `api` checks arguments into types. `engine` has a rule of the
//! `beehive_rules` crate decide, and writes or waits as it says. `store` keeps the tables and
//! `board` the shared memory, both through `pg`. `docs/design.md` has the invariants.
#![deny(unsafe_code)]

mod api;
mod board;
mod engine;
mod error;
#[allow(unsafe_code)]
mod pg;
mod settings;
mod store;

#[allow(unsafe_code)]
mod magic {
    pgrx::pg_module_magic!(name, version);
}

fn load() -> pg::hooks::Hooks {
    settings::define();
    engine::HOOKS
}
