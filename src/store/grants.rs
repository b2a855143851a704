//! The table of which role has which access level.

use std::cell::Cell;

use beehive_rules::{Role, RowId};

use super::{table_wait, tokens};
use crate::pg::catalog::Definition;
use crate::pg::role;
use crate::pg::row::Row;
use crate::pg::scan::View;
use crate::pg::table::{Access, Table};
use crate::pg::table_lock::TableLock;
use crate::pg::value::{Type, Value};

static TABLE: Definition = Definition::new(c"grants", &[Type::Int8, Type::Role, Type::Int2]);

pub struct RoleLevel {
    id: RowId,
    pub role: Role,
    pub level: i16,
}

fn read(table: &Table) -> Vec<RoleLevel> {
    let decode = |row: &Row| RoleLevel {
        id: row.id,
        role: row.get(1).unwrap_or(0),
        level: row.get(2).unwrap_or(0),
    };
    table.scan(0, u32::MAX, View::Committed, decode).collect()
}

pub fn all() -> Vec<RoleLevel> {
    read(&Table::open(&TABLE, Access::Read, table_wait::READING))
}

/// Gives the role this level in place of any other, or with none, takes its level away. The grants
/// of dropped roles are removed too.
pub fn set(role: Role, level: Option<i16>) {
    // The backend ahead in the table's queue may be another such call, which is no outage.
    let table = Table::open(&TABLE, Access::WriteAlone, TableLock::acquire);
    for grant in read(&table) {
        if grant.role == role || role::name_of(grant.role).is_none() {
            table.delete(grant.id);
        }
    }
    if let Some(level) = level {
        let values = [tokens::row_id().into(), Value::Role(role), level.into()];
        table.insert(|columns| columns.set_all(&values));
    }
    table.announce_change();
}

thread_local!(static SAVED: Cell<Vec<RoleLevel>> = Cell::default());

/// Reads the grants for [`restore`], before a `TRUNCATE` of their table.
pub fn save() {
    SAVED.set(all());
}

/// Gives each role the level that it had at the latest [`save`].
pub fn restore() {
    for grant in SAVED.take() {
        set(grant.role, Some(grant.level));
    }
}
