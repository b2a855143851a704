//! The real rules, run against a server and clients in memory.
//!
//! A [`world::World`] has a lock table with transactions and a write-ahead log, and clients that
//! remember what they were told. Each [`operations::Step`] is one client's call or one thing that
//! happens to the server. After every step the world is checked against the [`promises`]. Those go
//! by what clients were told, never by the rules' own idea of what is live.
//!
//! | module | chooses the steps |
//! | --- | --- |
//! | [`random`] | from a seed, in long runs with many clients and locks |
//! | [`model`] | exhaustively, up to a depth, in small configurations |
//! | [`cases`] | by hand, for single behaviours |
//!
//! [`bugs`] plants faults in the rules from outside, to show that the first two find them.
//!
//! To cover a new rule, give it a file in [`operations`] and a line in that module's list. A new
//! promise is a function in [`promises`], or a call of [`world::World::require`] in the operation.
#![cfg(test)]

mod beliefs;
mod bugs;
mod cases;
mod history;
mod model;
mod operations;
mod promises;
mod random;
mod replica;
mod table;
mod view;
mod world;
