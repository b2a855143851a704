//! What every other directory uses: time, the limits of arguments, and names.

pub mod limits;
pub mod quoted;
pub mod range;
pub mod time;
