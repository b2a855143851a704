//! Keeping one holder when a standby is promoted that lacks the old primary's last writes.
//!
//! The new primary cannot know what it lacks, so it grants nothing for a *pause* that outlasts every
//! lease that it may not have heard of. Each lease is covered in one of three ways:
//!
//! | what the standby may lack | what covers it |
//! | --- | --- |
//! | a grant for up to [`Policy::longest_pause`] | The pause, whose length the [`ceiling`] gives. |
//! | a longer grant, or the shortening of a lease | Its commit waits for the standbys: [`Exposure`]. |
//! | the renewal of a hold that the standby has | The hold counts as renewed at the promotion: [`crate::Clock::expiry`]. |
//!
//! [`pause`] has what holders may do meanwhile.

pub mod ceiling;
mod exposure;
pub mod pause;

pub use exposure::{Delivery, Exposure};

use crate::time::{Micros, SECOND};

/// The pause while no longer lease is in use. The clients' default lease is as long.
pub const SHORTEST_PAUSE: Micros = 30 * SECOND;
/// How long a primary waits for a standby. The server's default `wal_sender_timeout` is as long.
pub const PATIENCE: Micros = 60 * SECOND;

/// The durations that a primary and its standbys agree on.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub shortest_pause: Micros,
    pub patience: Micros,
    /// The server's `beehive.default_lease`, whatever a role or a connection sets.
    pub default_lease: Micros,
    /// `beehive.restart_grace`
    pub grace: Micros,
}

impl Policy {
    pub fn longest_pause(&self) -> Micros {
        self.grace.max(self.default_lease)
    }

    /// No pause is shorter than this.
    fn floor(&self) -> Micros {
        self.shortest_pause.min(self.longest_pause())
    }

    /// The least pause of a standby that cannot trust its ceiling.
    fn blind_pause(&self) -> Micros {
        self.floor().max(self.default_lease)
    }

    /// For how long after the last commit that it has a standby trusts its ceiling. The rest of the
    /// primary's patience is a margin for the two servers' clocks.
    pub fn trust(&self) -> Micros {
        (self.patience * 5 / 6).min(self.grace / 2)
    }
}
