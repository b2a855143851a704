//! An update that cannot be made safely says why, and changes nothing.

use beehive_tests::{Build, Inspect, Locks, assert_mentions};

use crate::{Site, UPDATE, version};

#[test]
#[ignore = "make test-upgrade"]
fn an_update_is_refused_with_an_old_snapshot() {
    let site = Site::start(Build::V0_2);
    let (mut holder, mut admin) = (site.db.node("holder"), site.db.connect());
    holder.takes("x");
    site.files.install(Build::Current);

    let repeatable_read = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {UPDATE}");
    let error = admin.fails(&repeatable_read, "0A000");
    assert_mentions(error.hint(), &["READ COMMITTED"]);
    admin.run("ROLLBACK");
    assert_eq!(version(&mut admin), "0.2.0");
    holder.run("SELECT beehive_renew('x')");
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_is_refused_while_a_library_whose_file_has_gone_may_be_in_use() {
    let mut site = Site::start(Build::V0_2);
    let mut keeper = site.db.node("keeper");
    keeper.run("SELECT beehive_acquire('x', keep_alive => true)");
    site.files.install_alone(Build::Current);

    let error = site.db.connect().fails(UPDATE, "55000");
    assert_mentions(error.hint(), &["restart the server"]);
    assert_eq!(version(&mut keeper), "0.2.0");
    site.server.restart();
    site.db.connect().run(UPDATE);
}

#[test]
#[ignore = "make test-upgrade"]
fn an_update_from_0_1_names_an_added_index_and_what_is_bound_to_a_replaced_function() {
    const BOUND: &str = "
        CREATE VIEW take AS SELECT beehive_acquire('y', 'view') > 0;
        CREATE FUNCTION finish(job text) RETURNS boolean RETURN beehive_job_finish(job, 'a')";
    let mut site = Site::start(Build::V0_1);
    let mut holder = site.db.node("holder");
    holder.takes("x");
    holder.run(BOUND);
    holder.run("CREATE INDEX ours ON beehive_private.entries (token)");
    site.install_current();

    let mut admin = site.db.connect();
    let cure = "DROP INDEX beehive_private.ours";
    assert_mentions(admin.fails(UPDATE, "0A000").hint(), &[cure]);
    admin.run(cure);
    let error = admin.fails(UPDATE, "2BP01");
    assert_mentions(error.detail(), &["view take", "function finish"]);
    assert_mentions(error.hint(), &["Drop those objects"]);
    assert_eq!(version(&mut admin), "0.1.0");

    admin.run(&format!(
        "DROP VIEW take; DROP FUNCTION finish; {UPDATE}; {BOUND}"
    ));
    assert!(admin.is("TABLE take"));
    assert_eq!(admin.holders("x"), "holder");
}
