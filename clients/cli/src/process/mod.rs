//! Starting the user's command, passing signals to it, and making sure that it stops.

pub mod detached;
pub mod family;
pub mod isolation;
pub mod mail;
pub mod orders;
pub mod program;
pub mod relay;
pub mod signals;
mod tail;
pub mod warden;
mod witness;
pub mod work;
