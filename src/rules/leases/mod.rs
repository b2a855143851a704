//! Taking, renewing and ending a hold.

pub mod acquire;
pub mod cleanup;
pub mod convert;
pub mod force;
pub(crate) mod grant;
pub mod guard;
pub mod heartbeat;
pub(crate) mod marker;
pub mod recall;
pub mod release;
pub mod renew;
pub mod request;
pub mod reset;
pub(crate) mod stakes;
pub mod terms;
