//! The calls that got the argument `weight`, and the holds that were taken without it.

use beehive_tests::{Build, Locks, OldLibrary};

use crate::Site;

#[test]
#[ignore = "make test-upgrade"]
fn what_depends_on_the_old_calls_works_on_and_old_holds_weigh_one() {
    let site = Site::start(Build::Released);
    site.db.connect().run(
        "CREATE VIEW take AS SELECT beehive_acquire('pool', 'view', permits => 4, wait => '0') > 0;
         CREATE FUNCTION ask(name text) RETURNS void BEGIN ATOMIC SELECT beehive_request(name, 'function'); END;
         SELECT beehive_acquire('pool', 'old', permits => 4), beehive_acquire('t', 'old')",
    );
    site.update(OldLibrary::Replaced);

    let mut new = site.db.node("new");
    new.gives("TABLE take", "t");
    let heavy = |weight| {
        format!("SELECT beehive_acquire('pool', permits => 4, weight => {weight}, wait => '0') > 0")
    };
    new.gives(&heavy(3), "NULL");
    new.gives(&heavy(2), "t");
    new.sees("pool", "node, weight", "old|1\nview|1\nnew|2");
    new.gives("SELECT beehive_acquire_path('t/1', wait => '0')", "NULL");
    new.run("SELECT ask('t')");
    new.gives("SELECT node, weight FROM beehive_requests", "function|1");
}
