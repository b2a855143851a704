//! Runs clients against real servers under random faults, records what each was told and when, and
//! checks that history against beehive's promises. `README.md` explains the method.

mod application;
pub mod check;
mod client;
mod faults;
pub mod history;
pub mod limits;
pub mod report;
mod run;
mod stall;
mod world;

pub use run::{Options, Setup, run};
