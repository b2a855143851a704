//! The groups into which a lock's rows are sorted.

/// A lock's rows are sorted into lanes, so that a rule reads only the rows that can matter to it.
/// The numbers are stored in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lane {
    /// The stored limit on permits. See [`crate::queue::limit`].
    Limit = -3,
    /// Intents for the paths below this name that are requested, oldest first.
    IntentQueue = -2,
    /// Intents for the paths below this name that are held, newest first. See [`crate::paths::intent`].
    Intent = -1,
    /// The exclusive hold, and the markers of a free lock.
    #[default]
    Exclusive = 0,
    /// Shared holds, with or without permits, newest first.
    Shared = 1,
    /// Requests for an exclusive hold, oldest first.
    ExclusiveQueue = 2,
    /// Requests for a semaphore's permit, oldest first.
    SemaphoreQueue = 3,
    /// Requests for a plain shared hold, oldest first.
    SharedQueue = 4,
    /// Notices of lost holds, which heartbeats report, and their waivers.
    Loss = 5,
    /// A node's heartbeat, filed under the node's id in place of a lock's name.
    Heartbeat = 6,
}

impl Lane {
    /// No lane sorts before this one.
    pub const FIRST: Self = Self::Limit;
    pub const HOLDS: [Self; 2] = [Self::Exclusive, Self::Shared];
    pub const QUEUE: [Self; 3] = [
        Self::ExclusiveQueue,
        Self::SemaphoreQueue,
        Self::SharedQueue,
    ];
    pub const INTENTS: [Self; 2] = [Self::Intent, Self::IntentQueue];
    pub const STAKES: [Self; 5] = [
        Self::Exclusive,
        Self::Shared,
        Self::ExclusiveQueue,
        Self::SemaphoreQueue,
        Self::SharedQueue,
    ];
    pub const ALL: [Self; 10] = [
        Self::Limit,
        Self::IntentQueue,
        Self::Intent,
        Self::Exclusive,
        Self::Shared,
        Self::ExclusiveQueue,
        Self::SemaphoreQueue,
        Self::SharedQueue,
        Self::Loss,
        Self::Heartbeat,
    ];

    pub fn from_number(number: i16) -> Option<Self> {
        Self::ALL.into_iter().find(|lane| *lane as i16 == number)
    }
}
