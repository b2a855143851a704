//! Who may do what, and finding out from psql what is going on.

mod base_tables;
mod coming_from;
mod dumps;
mod events;
mod force_unlock;
mod granting;
mod levels;
mod ownership;
mod report;
mod role_changes;
mod search_path;
mod settings;
mod stats;
mod support;
mod truncating;
mod trusted;
