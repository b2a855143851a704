//! Runs the blocks of `docs/recipes.md`, and checks that they do what the page says.

mod capacity;
mod fencing;
mod groups;
mod hierarchy;
mod jobs;
mod leaders;
mod mistakes;
mod page;
mod sharing;
