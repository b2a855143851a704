//! beehive makes PostgreSQL a cluster's lock service.
//!
//! Calls flow one way. `api` checks arguments into types. `engine` has a rule of the
//! `beehive_rules` crate decide, and writes or waits as the rule says. `store` keeps the tables and
//! `board` the shared memory, both through `pg`. `docs/design.md` has the terms and the invariants.
#![deny(unsafe_code)]

mod api;
mod board;
mod engine;
mod error;
mod identity;
#[allow(unsafe_code)]
mod pg;
mod settings;
mod store;

#[allow(unsafe_code)]
mod magic {
    pgrx::pg_module_magic!(name, version);
}

pg::hooks::on_load!(load);

fn load() -> pg::hooks::Hooks {
    settings::define();
    pg::shared::anchor_at_start();
    pg::catalog::on_refusal(|| board::get().note_refusal());
    store::on_eviction(store::events::Eviction::record_for_connection);
    engine::HOOKS
}
