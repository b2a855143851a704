//! Feeds the checker histories with each kind of violation, and clean ones that come close.

mod applications;
mod capacity;
mod errors;
mod exclusion;
mod following;
mod ledger;
mod paths;
mod pause;
mod progress;
mod recall;
mod schedule;
mod story;
mod survival;
mod tokens;
