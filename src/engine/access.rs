//! Who may do what.

use std::cell::RefCell;
use std::rc::Rc;

use beehive_rules::Role;

use crate::error::{Error, Result};
use crate::pg::{backend, catalog, role, transaction};
use crate::store::grants::{self, Grant};

/// Each includes those before it. The numbers are stored.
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
    static GRANTS: RefCell<(u64, Rc<[Grant]>)> = RefCell::default();
}

pub fn has(role: Role, level: Level) -> bool {
    if is_owner(role) {
        return true;
    }
    let allows =
        |grant: &Grant| grant.level >= level as i16 && role::has_privileges_of(role, grant.role);
    let (known, cached) = GRANTS.with_borrow(Clone::clone);
    let generation = catalog::generation();
    if known == generation && cached.iter().any(allows) {
        return true;
    }
    // A restore adds grants without announcing them, so a denial is never from memory.
    let grants = Rc::<[Grant]>::from(grants::all());
    GRANTS.set((generation, grants.clone()));
    grants.iter().any(allows)
}

fn is_owner(role: Role) -> bool {
    role::has_privileges_of(role, role::DATABASE_OWNER)
}

/// The caller's role, if it has this level, or with none, if it may grant them.
pub fn require(level: Option<Level>) -> Result<Role> {
    let role = role::current();
    if level.map_or_else(|| is_owner(role), |level| has(role, level)) {
        return Ok(role);
    }
    Err(Error::NotGranted {
        role: role::name_of(role).unwrap_or_default(),
        level: level.map(Level::word),
    })
}

pub fn require_writable() -> Result<()> {
    let is_standby = backend::is_standby();
    if is_standby || transaction::is_read_only() {
        return Err(Error::ReadOnly { is_standby });
    }
    Ok(())
}
