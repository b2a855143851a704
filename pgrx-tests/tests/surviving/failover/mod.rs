//! Standbys, and their promotion.

mod pause;
mod promotion;
mod recall;
mod special_cases;
mod standby;
mod standby_warnings;
mod unconfirmed;
