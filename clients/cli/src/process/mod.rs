//! Starting the user's command, passing signals to it, and making sure that it stops.

mod family;
pub mod orders;
pub mod signals;
pub mod warden;
pub mod work;
