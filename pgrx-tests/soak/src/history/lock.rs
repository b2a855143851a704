//! The locks that clients compete for.

use std::fmt;

use strum::{Display, EnumIter, IntoEnumIterator};

const TREE: [&str; 4] = ["tree", "tree/a", "tree/b", "tree/a/c"];

/// A family of locks that are used in the same way.
#[derive(Clone, Copy, Debug, Display, EnumIter, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[strum(serialize_all = "snake_case")]
pub enum Pool {
    /// Exclusive, and only ever tried.
    Leader,
    /// Exclusive, and waited for.
    Queue,
    /// Shared and exclusive.
    Table,
    /// Shared, with a limit.
    Semaphore,
    /// A temporary job with a lease.
    Job,
    /// Taken singly and in sets, and kept by renewal, heartbeat or connection.
    Shard,
    /// Divided by `beehive_balance` among members that come and go.
    Balanced,
    /// So seldom used that cleanup removes them between holds.
    Rare,
    /// The periods of a permanent job.
    Period,
    /// Paths: a root, two children, and a child of the first of those.
    Tree,
    /// Shared with weights, under a stored limit that an operator keeps changing.
    Weighted,
    /// Exclusive, and kept through failovers by a leader with a long lease. Each failover opens new ones.
    Office,
}

impl Pool {
    /// How many locks it has.
    pub const fn size(self) -> u32 {
        match self {
            Self::Table | Self::Semaphore | Self::Job | Self::Weighted => 1,
            Self::Tree => TREE.len() as u32,
            Self::Leader | Self::Queue => 2,
            Self::Balanced => 5,
            Self::Shard => 12,
            Self::Rare => 1000,
            Self::Period | Self::Office => u32::MAX,
        }
    }

    /// One of its locks.
    pub const fn lock(self, index: u32) -> Lock {
        Lock { pool: self, index }
    }

    /// All its locks.
    pub fn locks(self) -> impl Iterator<Item = Lock> {
        (0..self.size()).map(move |index| self.lock(index))
    }
}

/// A lock. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub pool: Pool,
    pub index: u32,
}

impl Lock {
    /// The locks that some client always wants, and which must therefore keep changing hands.
    pub fn contended() -> impl Iterator<Item = Self> {
        Pool::iter()
            .filter(|pool| !matches!(pool, Pool::Rare | Pool::Period | Pool::Office))
            .flat_map(Pool::locks)
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pool {
            Pool::Tree => f.write_str(TREE[self.index as usize]),
            pool => write!(f, "{pool}-{}", self.index),
        }
    }
}
