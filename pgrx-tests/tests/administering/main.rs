//! Installing and configuring beehive, who may do what, and maintaining its tables.

mod base_tables;
mod dumps;
mod force_unlock;
mod granting;
mod installer;
mod invalid_settings;
mod levels;
mod maintenance;
mod ownership;
mod reset;
mod role_changes;
mod search_path;
mod settings;
mod shared_memory;
mod support;
mod truncating;
mod trusted;
