//! The writes that a plan is made of.

use crate::{Entry, Token};

#[derive(Clone, Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "most changes are updates, and a box would cost each an allocation"
)]
pub enum Change {
    Insert(Entry),
    Update {
        old: Entry,
        new: Entry,
        annotations: Annotations,
    },
    Delete(Entry),
    /// Deletes a row whose stake is over, after marking it free in place, for all transactions at
    /// once. Without the mark, others would take the uncommitted deletion for an uncommitted unlock
    /// and wait for it. A rollback brings the row back, but not its stake.
    Discard(Entry),
    /// Records the event that took this hold from its holder, or recalled it.
    Log(Event, Entry),
}

impl Change {
    /// An update that keeps the row's description and metadata, unless the call gives others.
    pub(crate) fn amend(old: Entry, new: Entry) -> Self {
        Self::Update {
            old,
            new,
            annotations: Annotations::Keep,
        }
    }

    /// The tuple that this change inserts.
    pub fn written(&self) -> Option<&Entry> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            _ => None,
        }
    }

    /// The tuple that this change deletes or replaces.
    pub fn removed(&self) -> Option<&Entry> {
        match self {
            Self::Update { old, .. } | Self::Delete(old) | Self::Discard(old) => Some(old),
            _ => None,
        }
    }

    /// The token of the hold that this change ends. A discarded hold was over already.
    pub fn ends(&self) -> Option<Token> {
        let old = match self {
            Self::Update { old, new, .. } => {
                let goes_on = new.is_hold() && new.token == old.token && !new.is_given_up();
                Some(old).filter(|_| !goes_on)?
            }
            Self::Delete(old) => old,
            _ => return None,
        };
        old.is_hold().then_some(old.token)
    }
}

/// What an update does to a row's annotations: its description and its metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotations {
    /// The row keeps each, unless the call gives another.
    Keep,
    /// The row has only what the call gives.
    Replace,
    Clear,
}

/// The kinds of row in `beehive_events`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Takeover,
    ForceUnlock,
    Recall,
    Eviction,
}

impl Event {
    pub fn word(self) -> &'static str {
        match self {
            Self::Takeover => "takeover",
            Self::ForceUnlock => "force_unlock",
            Self::Recall => "recall",
            Self::Eviction => "eviction",
        }
    }
}
