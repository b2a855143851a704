//! Starting the user's command, passing signals to it, and making sure that it stops.

mod family;
pub mod orders;
pub mod program;
pub mod signals;
mod tail;
pub mod warden;
mod witness;
pub mod work;
