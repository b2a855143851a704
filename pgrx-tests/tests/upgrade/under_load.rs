//! The update while clients work and a standby follows. The soak has a harsher test of the clients.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use beehive_tests::postgres::Error;
use beehive_tests::{Build, Conn, Locks, Replication};

use crate::contents::{Contents, ROLES};
use crate::{MISMATCH, Site, UPDATE, VERSION, version};

const CLIENTS: usize = 4;

/// Adds one to the counter in two steps, which loses a count unless the lock excludes.
fn increment(conn: &mut Conn) -> Result<(), Error> {
    conn.try_rows("SELECT beehive_acquire('counter')")?;
    let read = "BEGIN; SELECT beehive_guard('counter'); SELECT value FROM counter";
    let value = conn.try_rows(read)?.concat();
    conn.try_rows(&format!("UPDATE counter SET value = {value} + 1"))?;
    conn.try_rows("SELECT beehive_unlock('counter'); COMMIT")?;
    Ok(())
}

/// Counts on one connection until told to stop, and returns how many increments committed.
fn count(mut conn: Conn, is_over: &AtomicBool) -> i64 {
    let (mut commits, mut refusals) = (0, 0);
    while !is_over.load(Relaxed) {
        match increment(&mut conn) {
            Ok(()) => commits += 1,
            Err(error) => {
                let sqlstate = error.code().map(|code| code.code());
                assert_eq!(sqlstate, Some(MISMATCH), "{error:?}");
                refusals += 1;
                assert_eq!(refusals, 1, "only the call under way may fail: {error:?}");
                conn.run("ROLLBACK");
            }
        }
    }
    conn.run("SELECT beehive_release('counter')");
    commits
}

/// Stops the clients when it is dropped, by a panic too.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn wait_for_progress(conn: &mut Conn) {
    let value = conn.int("SELECT value FROM counter");
    conn.wait_until(&format!("SELECT value > {value} + 20 FROM counter"));
}

#[test]
#[ignore = "make test-upgrade"]
fn clients_and_a_standby_go_through_the_update() {
    let mut site = Site::start_with(Build::V0_2, |server| server.set("statement_timeout", "60s"));
    site.server.connect().run(ROLES);
    let contents = Contents::store(&site.db);
    let busy = site.server.create_database("busy");
    let mut admin = busy.connect();
    admin.run("CREATE TABLE counter AS SELECT 0 AS value");
    let token = admin.int("SELECT beehive_acquire('leader', 'a', lease => '1 h')");
    let standby = site.server.standby(Replication::Asynchronous);
    let mut reader = standby.database("busy").connect();
    reader.sees("leader", "node, token", &format!("a|{token}"));

    let is_over = AtomicBool::new(false);
    let commits: i64 = thread::scope(|scope| {
        let ending = Ending(&is_over);
        let clients = [(); CLIENTS].map(|()| {
            let mut conn = busy.connect();
            conn.run("SELECT beehive_node_id()");
            scope.spawn(|| count(conn, &is_over))
        });
        wait_for_progress(&mut admin);
        site.files.install(Build::Current);
        wait_for_progress(&mut admin);
        busy.connect().run(UPDATE);
        wait_for_progress(&mut admin);
        site.db.connect().run(UPDATE);
        wait_for_progress(&mut admin);
        drop(ending);
        let commits = clients.map(|client| client.join().expect("the client works on"));
        commits.iter().sum()
    });
    assert_eq!(admin.int("SELECT value FROM counter"), commits);

    standby.catch_up_with(&site.server);
    assert_eq!(version(&mut reader), VERSION);
    reader.sees("leader", "node, token", &format!("a|{token}"));
    contents.assert_shown_in(&standby.database("app"));

    site.server.stop();
    standby.promote();
    // On this connection 0.2.0 defined the settings, and its default was not to pause.
    assert!(!reader.tries("counter"));
    reader.run("SELECT beehive_renew('leader', 'a')");
    for db in ["busy", "app"] {
        let mut admin = standby.database(db).connect();
        assert!(admin.is("SELECT beehive_end_quiet()"));
    }
    assert!(!reader.tries("leader"));
    assert!(reader.takes("counter") > token);
    contents.assert_whole_in(&standby.database("app"));
}
