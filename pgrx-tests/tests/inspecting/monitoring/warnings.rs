//! Each warning on the server or its locks is brought about, and raises its own alert.

use beehive_tests::{Conn, Replication};

use super::timeline::Timeline;
use super::{healthy_server, page_sql};

/// Waits until the page's query lists this warning, or no longer does.
pub fn wait_for(conn: &mut Conn, code: &str, is_listed: bool) {
    let [_, warnings, ..] = page_sql();
    let warnings = warnings.trim_end().trim_end_matches(';');
    conn.wait_until(&format!(
        "SELECT ('{code}' IN (SELECT code FROM ({warnings}) AS listed)) = {is_listed}"
    ));
}

#[test]
fn the_warnings_on_failover() {
    const UNSAFE: &str = "BeehiveFailoverNotSafe";
    const KEPT: &str = "BeehiveKeepAliveAndFailover";
    let (primary, db) = healthy_server();
    let mut a = db.node("a");
    a.run("SELECT beehive_acquire('x', keep_alive => true)");
    let mut timeline = Timeline::new(&db);
    timeline.quiet(20);

    primary.configure("beehive.failover_quiet", "0");
    let _standby = primary.standby(Replication::Asynchronous);
    primary.reload();
    timeline.scrape().quiet(5).firing(10, &[UNSAFE]);
    timeline.firing(2, &[UNSAFE, KEPT]);
    primary.configure("beehive.failover_quiet", "auto");
    primary.reload();
    timeline.scrape().firing(2, &[KEPT]);
    a.run("SELECT beehive_unlock('x')");
    timeline.scrape().quiet(2);
}

#[test]
fn the_warning_on_a_synchronous_standby_that_is_not_needed() {
    const OPTIONAL: &str = "BeehiveSynchronousStandbyOptional";
    let (primary, db) = healthy_server();
    primary.configure("synchronous_standby_names", "ANY 1 (a, b)");
    primary.reload();
    wait_for(&mut db.connect(), "synchronous_standby_optional", true);
    Timeline::new(&db).quiet(15).firing(2, &[OPTIONAL]);
}

#[test]
fn the_warning_on_permits() {
    let (_server, db) = healthy_server();
    let mut a = db.node("a");
    a.run(
        "SELECT beehive_acquire('x', 'a', permits => 2), beehive_acquire('x', 'b', permits => 3)",
    );
    let mut timeline = Timeline::new(&db);
    timeline.quiet(15).firing(2, &["BeehivePermitsDisagree"]);
    a.run("SELECT beehive_set_permits('x', 3)");
    timeline.scrape().quiet(2);
}

#[test]
fn the_warning_on_an_old_snapshot() {
    let (_server, db) = healthy_server();
    let (mut a, mut reader) = (db.node("a"), db.connect());
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    a.run(
        "DO $$ BEGIN FOR n IN 1..1500 LOOP
             PERFORM beehive_acquire('leader', if_held => 'replace'); COMMIT;
         END LOOP; END $$",
    );
    let mut timeline = Timeline::new(&db);
    timeline.quiet(15).firing(2, &["BeehiveOldSnapshot"]);
    reader.run("COMMIT");
    wait_for(&mut a, "old_snapshot", false);
    timeline.scrape().quiet(2);
}

#[test]
fn the_warnings_on_two_stalled_transactions_are_one_alert() {
    let (_server, db) = healthy_server();
    let (mut stalled, mut observer) = (db.nodes(2), db.connect());
    for conn in &mut stalled {
        conn.run("BEGIN; SELECT beehive_try_acquire(beehive_node_id(), lease => '1 ms')");
    }
    observer.wait_until("SELECT jsonb_array_length(beehive_report() -> 'warnings') = 2");
    let mut timeline = Timeline::new(&db);
    timeline.quiet(2).firing(2, &["BeehiveStalledTransaction"]);
    stalled.iter_mut().for_each(|conn| conn.run("ROLLBACK"));
    timeline.scrape().quiet(2);
}
