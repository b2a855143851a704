//! From the released 0.1.0 to the checkout, and from one PostgreSQL to a later one.
//!
//! These tests need both versions built, so only `make test-upgrade` runs them.

mod catalog;
mod clocks;
mod connections;
mod contents;
mod dumps;
mod files;
mod in_flight;
mod mismatches;
mod old_surface;
mod pg_upgrade;
mod refusals;
mod trusted;
mod under_load;
mod weights;

use beehive_tests::postgres::error::DbError;
use beehive_tests::{
    Build, Conn, Database, Installation, OldLibrary, Server, ServerBuilder, assert_mentions,
};

const UPDATE: &str = "ALTER EXTENSION beehive UPDATE";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The SQLSTATE of a library that does not fit the database, or the other connections' library.
const MISMATCH: &str = "42P16";

/// A server with the database `app`, and the files that it runs from.
struct Site {
    db: Database,
    server: Server,
    /// Last, so that it is dropped after the server.
    files: Installation,
}

impl Site {
    fn start(build: Build) -> Self {
        Self::start_with(build, |server| server)
    }

    fn start_with(build: Build, adjust: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        let files = Installation::of(build);
        let server = adjust(files.server().set("fsync", "off")).start();
        let db = server.create_database("app");
        Self { db, server, files }
    }

    /// Installs the checkout's files, and updates `app` on a new connection.
    fn update(&self, old_library: OldLibrary) {
        self.files.upgrade(old_library);
        let mut admin = self.db.connect();
        admin.run(UPDATE);
        assert_eq!(version(&mut admin), VERSION);
    }
}

/// Runs a test once for each fate of the old library.
fn kept_and_replaced(test: impl Fn(OldLibrary)) {
    for old_library in [OldLibrary::Kept, OldLibrary::Replaced] {
        println!("old library: {old_library:?}");
        test(old_library);
    }
}

fn version(conn: &mut Conn) -> String {
    conn.text("SELECT extversion FROM pg_extension WHERE extname = 'beehive'")
}

#[track_caller]
fn assert_asks_for_update(error: &DbError) {
    assert_mentions(error.hint(), &[UPDATE]);
}
