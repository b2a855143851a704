//! An update that cannot be made safely says why, and leaves 0.1.0 at work.

use beehive_tests::{Build, Inspect, Locks, OldLibrary, assert_mentions};

use crate::{Site, UPDATE, version};

#[test]
#[ignore = "make test-upgrade"]
fn an_update_is_refused_with_an_old_snapshot_or_an_added_index() {
    let site = Site::start(Build::Released);
    let mut holder = site.db.node("holder");
    holder.takes("x");
    site.files.upgrade(OldLibrary::Kept);
    let mut admin = site.db.connect();

    let repeatable_read = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {UPDATE}");
    let error = admin.fails(&repeatable_read, "0A000");
    assert_mentions(error.hint(), &["READ COMMITTED"]);
    admin.run("ROLLBACK");

    admin.run("CREATE INDEX ours ON beehive_private.entries (token)");
    let error = admin.fails(UPDATE, "0A000");
    assert_mentions(error.hint(), &["DROP INDEX beehive_private.ours"]);
    assert_eq!(version(&mut admin), "0.1.0");
    holder.run("SELECT beehive_renew('x')");

    admin.run("DROP INDEX beehive_private.ours");
    admin.run(UPDATE);
    assert_eq!(admin.holders("x"), "holder");
}
