//! The modes in which a lock is held.

use crate::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Exclusive,
    Shared,
    /// Shared, but granted only while the lock has fewer holders than this many permits.
    Semaphore(i32),
}

impl Mode {
    pub fn permits(self) -> Option<i32> {
        match self {
            Self::Semaphore(permits) => Some(permits),
            _ => None,
        }
    }

    /// The mode as the views name it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            _ => "shared",
        }
    }

    /// The lane of a hold in this mode.
    pub(crate) fn hold_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::Exclusive,
            _ => Lane::Shared,
        }
    }

    /// The lane of a request for this mode.
    pub(crate) fn queue_lane(self) -> Lane {
        match self {
            Self::Exclusive => Lane::ExclusiveQueue,
            Self::Semaphore(_) => Lane::SemaphoreQueue,
            Self::Shared => Lane::SharedQueue,
        }
    }
}
