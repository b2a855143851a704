//! Which roles may make which calls, and which transactions may write.

use std::cell::RefCell;
use std::rc::Rc;

use beehive_rules::Role;

use crate::error::{Error, Result};
use crate::pg::{backend, catalog, role, transaction};
use crate::store::grants::{self, RoleLevel};

/// Each level includes those before it. The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Monitor = 1,
    User = 2,
    Admin = 3,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Monitor, Self::User, Self::Admin];

    pub fn word(self) -> &'static str {
        match self {
            Self::Monitor => "monitor",
            Self::User => "user",
            Self::Admin => "admin",
        }
    }
}

thread_local! {
    /// The grants as of a generation of the catalog.
    static GRANTS: RefCell<(u64, Rc<[RoleLevel]>)> = RefCell::default();
}

pub fn has(role: Role, level: Level) -> bool {
    if is_owner(role) {
        return true;
    }
    let allows = |grant: &RoleLevel| {
        grant.level >= level as i16 && role::has_privileges_of(role, grant.role)
    };
    let (known, cached) = GRANTS.with_borrow(Clone::clone);
    let generation = catalog::generation();
    if known == generation && cached.iter().any(allows) {
        return true;
    }
    // A restore adds grants and invalidates no cache, so the table is read before any denial.
    let grants = Rc::<[RoleLevel]>::from(grants::all());
    GRANTS.set((generation, grants.clone()));
    grants.iter().any(allows)
}

fn is_owner(role: Role) -> bool {
    role::has_privileges_of(role, role::DATABASE_OWNER)
}

/// Fails unless the caller has this level, or with none, unless it may grant levels.
pub fn require(level: Option<Level>) -> Result<()> {
    let role = role::current();
    if level.map_or_else(|| is_owner(role), |level| has(role, level)) {
        return Ok(());
    }
    Err(Error::NotGranted {
        role: role::name_of(role).unwrap_or_default(),
        level: level.map(Level::word),
    })
}

/// Fails on a standby, in a read-only transaction and in a parallel query. A parallel worker ends
/// its part of the transaction by itself, and would take a guard with it.
pub fn require_writable() -> Result<()> {
    if backend::is_standby() {
        Err(Error::OnStandby)
    } else if backend::is_in_parallel_query() {
        Err(Error::InParallelQuery)
    } else if transaction::is_read_only() {
        Err(Error::ReadOnlyTransaction)
    } else {
        Ok(())
    }
}
