//! Roles that have an access level.

use crate::{Conn, Database};

/// Creates a login role with a level, and returns its name.
pub fn role_with(db: &Database, stem: &str, level: &str) -> String {
    let role = db.create_role(stem);
    db.connect()
        .run(&format!("SELECT beehive_grant('{role}', '{level}')"));
    role
}

/// Connects as a new role with a level, under the node id `node`.
pub fn connect_with(db: &Database, stem: &str, level: &str, node: &str) -> Conn {
    let mut conn = db.connect_as(&role_with(db, stem, level));
    conn.run(&format!("SET beehive.node_id = '{node}'"));
    conn
}
