//! Many locks at once: listing them, following them, dividing them among a group, and removing all.

mod columns;

use beehive_tests::Conn;

/// Takes the locks `{prefix}1` to `{prefix}{count}` for an hour.
fn take_numbered(conn: &mut Conn, prefix: &str, count: u32) {
    assert!(conn.is(&format!(
        "SELECT beehive_acquire_all(array_agg('{prefix}' || n), lease => '1 hour')
         FROM generate_series(1, {count}) n"
    )));
}
