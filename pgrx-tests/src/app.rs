//! A server of the test's own, with one database that has the extension.

use crate::{Database, Server, ServerBuilder};

/// The name of the database that has the extension.
pub const APP: &str = "app";

/// Starts a server, and creates [`APP`] in it. The tests end processes, never the machine, so what
/// a server has written survives without fsync.
pub fn start(builder: ServerBuilder) -> (Server, Database) {
    let server = builder.set("fsync", "off").start();
    let db = server.create_database(APP);
    (server, db)
}
