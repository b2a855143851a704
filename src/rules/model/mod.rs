//! Rows, plans, and what a rule may ask about a lock.

pub mod change;
pub mod counter;
pub mod decision;
pub mod encoding;
pub mod entry;
pub mod holder;
pub mod lane;
pub mod lock;
pub mod mode;
pub mod obstacle;
pub mod outcome;
pub mod ticket;
pub mod tuple;
