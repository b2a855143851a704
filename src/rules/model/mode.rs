//! The modes in which a lock is held.

use crate::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Exclusive,
    Shared,
    /// Shared, but granted only while the lock has a permit to spare, out of this many.
    Semaphore(i32),
    /// A shared hold or a semaphore's, using more than one permit.
    Weighted {
        permits: Option<i32>,
        weight: i32,
    },
    /// The mode of a caller that wants a path below this name. It conflicts only with
    /// [`Self::Exclusive`].
    Intent,
}

impl Mode {
    pub fn shared(permits: Option<i32>, weight: i32) -> Self {
        match permits {
            _ if weight > 1 => Self::Weighted { permits, weight },
            Some(permits) => Self::Semaphore(permits),
            None => Self::Shared,
        }
    }

    /// How many permits a hold in this mode uses.
    pub fn weight(self) -> i32 {
        self.extra_weight().unwrap_or(1)
    }

    /// The weight, if it is more than one.
    pub(crate) fn extra_weight(self) -> Option<i32> {
        match self {
            Self::Weighted { weight, .. } => Some(weight),
            _ => None,
        }
    }

    /// Whether the mode is shared, with no permits.
    pub(crate) fn is_unlimited(self) -> bool {
        matches!(self, Self::Shared | Self::Weighted { permits: None, .. })
    }

    pub fn permits(self) -> Option<i32> {
        match self {
            Self::Semaphore(permits) => Some(permits),
            Self::Weighted { permits, .. } => permits,
            _ => None,
        }
    }

    /// The mode as the views name it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Intent => "intent",
            _ => "shared",
        }
    }

    /// The lane of a hold in this mode.
    pub(crate) fn hold_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::Exclusive,
            Self::Intent => Lane::Intent,
            _ => Lane::Shared,
        }
    }

    /// The lane of a request for this mode.
    pub(crate) fn queue_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::ExclusiveQueue,
            Self::Intent => Lane::IntentQueue,
            _ if self.is_unlimited() => Lane::SharedQueue,
            _ => Lane::SemaphoreQueue,
        }
    }
}
