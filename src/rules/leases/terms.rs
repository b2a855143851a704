//! What a caller asks for, and the arguments that say so.

use crate::limits::{BadArgument, Checked};
use crate::time::Micros;
use crate::{ConnectionId, Entry, Holder, Job, Mode, Quoted};

/// What to do if the caller has the lock already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IfHeld {
    Renew,
    Reenter,
    Refuse,
    Replace,
}

/// The hold that a caller asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub holder: Holder,
    pub mode: Mode,
    pub lease: Option<Micros>,
    /// The lease when the call gives none, and the caller has no hold or request to take one from.
    pub default_lease: Micros,
    pub if_held: IfHeld,
    /// The connection that is to keep the hold alive.
    pub keeper: Option<ConnectionId>,
    /// The call gives a description or metadata.
    pub has_annotations: bool,
    pub job: Option<Job>,
}

impl Terms {
    /// An exclusive hold, as `beehive_try_acquire` asks for.
    pub fn exclusive(holder: Holder, lease: Option<Micros>, default_lease: Micros) -> Self {
        Self {
            holder,
            mode: Mode::Exclusive,
            lease,
            default_lease,
            if_held: IfHeld::Renew,
            keeper: None,
            has_annotations: false,
            job: None,
        }
    }

    /// The lease of a new hold or request, given the stake that the caller has so far.
    pub(crate) fn lease_after(&self, stake: Option<&Entry>) -> Micros {
        (self.lease.or(stake.map(|stake| stake.lease))).unwrap_or(self.default_lease)
    }
}

pub fn if_held(word: &str) -> Checked<IfHeld> {
    match word.to_ascii_lowercase().as_str() {
        "renew" => Ok(IfHeld::Renew),
        "reenter" => Ok(IfHeld::Reenter),
        "refuse" => Ok(IfHeld::Refuse),
        "replace" => Ok(IfHeld::Replace),
        _ => Err(
            BadArgument::new(format!("if_held cannot be {}", Quoted(word)))
                .hint("Use 'renew', 'reenter', 'refuse' or 'replace'."),
        ),
    }
}

pub fn mode(is_shared: bool, permits: Option<i32>) -> Checked<Mode> {
    match permits {
        Some(..=0) => Err(BadArgument::new("permits must be at least 1")),
        Some(permits) => Ok(Mode::Semaphore(permits)),
        None if is_shared => Ok(Mode::Shared),
        None => Ok(Mode::Exclusive),
    }
}

/// The mode with its `weight` argument.
pub fn weighted(mode: Mode, weight: i32) -> Checked<Mode> {
    match mode.permits() {
        _ if weight < 1 => Err(BadArgument::new("weight must be at least 1")),
        _ if weight == 1 => Ok(mode),
        _ if mode == Mode::Exclusive => Err(BadArgument::new("an exclusive hold has no weight")
            .hint("Pass shared => true, or permits.")),
        Some(permits) if weight > permits => Err(BadArgument::new(format!(
            "a weight of {weight} can never fit into {permits} permits"
        ))),
        permits => Ok(Mode::shared(permits, weight)),
    }
}
