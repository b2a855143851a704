//! Ending the pause after a promotion, and what `beehive_report` says of failover.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::Micros;
use beehive_rules::time::{DAY, SECOND};

use super::args::Args;
use crate::board;
use crate::engine::access::Level;
use crate::engine::{self, Call};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::standbys::{self, Receiver};
use crate::pg::{backend, replication, time};
use crate::settings::{self, FAILOVER_QUIET};
use crate::store::failover;

export!(super::serve; super::Allowed::At(Level::Admin) => [end_quiet]);

/// A standby that has no slot is taken to be only disconnected for this long after it was last seen.
const REMEMBERED: Micros = DAY;

fn end_quiet(_: &mut Args) -> Result<bool> {
    Call::writing(|call| Ok(call.end_pause()))
}

/// How this server is replicated, and what a promotion would do.
pub(super) struct Setup {
    receivers: Vec<Receiver>,
    /// This server is a standby, or has or expects one.
    pub has_standby: bool,
    /// The pause that a promotion would now cause: this server's own, if it is a standby.
    pub pause: Micros,
    /// What is left of the pause after this server's promotion.
    pub pause_left: Micros,
    /// The longest lease that was lately granted.
    longest_used: Micros,
}

impl Setup {
    /// The lock table has been opened.
    pub fn read() -> Self {
        let board = board::get();
        let clock = board.clock();
        let now = clock.now.steady;
        let receivers = standbys::receivers();
        let seen = &board.marks().standby_seen;
        if receivers.iter().any(|receiver| receiver.is_standby) {
            seen.store(now, SeqCst);
        }
        let ceiling = (!clock.is_standby).then(failover::ceiling);
        let contact = match ceiling {
            None => standbys::contact_at(time::wall()),
            Some(ceiling) => {
                (receivers.iter().any(engine::is_waited_for)).then(|| ceiling.contact(now))
            }
        };
        let stored = failover::stored_ceiling();
        Self {
            has_standby: clock.is_standby
                || now - seen.load(SeqCst) < REMEMBERED
                || stored.standbys > 0
                || replication::has_synchronous_standby()
                || standbys::has_idle_slot(),
            pause: (FAILOVER_QUIET.duration_unless_auto())
                .unwrap_or_else(|| stored.pause(&settings::failover_policy(), contact)),
            pause_left: clock.quiet_until().map_or(0, |end| end - now),
            longest_used: ceiling.map_or(0, |ceiling| ceiling.longest_used()),
            receivers,
        }
    }

    /// Why a promotion could give a lock to two holders, given the longest lease that is held.
    pub fn danger(&self, longest_held: Micros) -> Option<String> {
        if !self.has_standby || replication::has_synchronous_standby() {
            return None;
        }
        let lease = longest_held.max(self.longest_used);
        let seconds = |duration: Micros| duration as f64 / SECOND as f64;
        match FAILOVER_QUIET.duration_unless_auto() {
            Some(0) => Some(
                "beehive.failover_quiet is 0, and no standby is synchronous. Reset it, or set \
                 synchronous_standby_names."
                    .to_owned(),
            ),
            Some(pause) => (lease > pause).then(|| {
                format!(
                    "a lease of {} s is in use, and beehive.failover_quiet is only {} s. Reset it.",
                    seconds(lease),
                    seconds(pause),
                )
            }),
            None if backend::is_standby() => self.standbys().next().map(|_| {
                "another standby follows this one, and the primary cannot wait for that. Have it \
                 follow the primary, or never promote it."
                    .to_owned()
            }),
            None => {
                let is_streaming =
                    self.standbys().next().is_some() && self.standbys().all(engine::is_waited_for);
                (!is_streaming && lease > settings::failover_policy().default_lease).then(|| {
                    format!(
                        "a lease of {} s is in use, which is longer than beehive.default_lease, and \
                         a standby is not streaming. Do not promote it until it has caught up.",
                        seconds(lease),
                    )
                })
            }
        }
    }

    /// Whether the primary could get its confirmations without the standby that is promoted.
    pub fn has_optional_synchronous_standby(&self) -> bool {
        let Some((required, named)) = replication::synchronous_standby_counts() else {
            return false;
        };
        let candidates = || self.receivers.iter().filter(|it| it.may_be_synchronous);
        named.max(candidates().count()) > required || candidates().any(|it| !it.is_standby)
    }

    fn standbys(&self) -> impl Iterator<Item = &Receiver> {
        self.receivers.iter().filter(|receiver| receiver.is_standby)
    }
}
