//! From each release to the checkout, and from one PostgreSQL to a later one.
//!
//! These tests need the releases built, so only `make test-upgrade` runs them.

mod catalog;
mod clients;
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

use beehive_tests::postgres::error::DbError;
use beehive_tests::{Build, Conn, Database, Installation, Server, ServerBuilder, assert_mentions};

const UPDATE: &str = "ALTER EXTENSION beehive UPDATE";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The SQLSTATE of a library that does not fit the database, or the other connections' library.
const MISMATCH: &str = "42P16";

/// A server with the database `app`, and the files that it runs from.
struct Site {
    began_with: Build,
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
        Self {
            began_with: build,
            db,
            server,
            files,
        }
    }

    /// Installs the checkout's files, with the restart that an update from 0.1.0 needs.
    fn install_current(&mut self) {
        self.files.install(Build::Current);
        if self.began_with == Build::V0_1 {
            self.server.restart();
        }
    }

    /// Installs the checkout's files, and updates `app` on a new connection.
    fn update(&mut self) {
        self.install_current();
        let mut admin = self.db.connect();
        admin.run(UPDATE);
        assert_eq!(version(&mut admin), VERSION);
    }
}

fn for_each_release(test: impl Fn(Build)) {
    for release in Build::RELEASES {
        println!("release: {release:?}");
        test(release);
    }
}

fn version(conn: &mut Conn) -> String {
    conn.text("SELECT extversion FROM pg_extension WHERE extname = 'beehive'")
}

#[track_caller]
fn assert_asks_for_update(error: &DbError) {
    assert_mentions(error.hint(), &[UPDATE]);
}
