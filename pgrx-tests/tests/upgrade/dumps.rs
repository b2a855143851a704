//! A dump of a database at each release restores into the checkout's version.

use beehive_tests::{Build, Sandbox, output_of};

use crate::contents::{Contents, ROLES};
use crate::{Site, VERSION, for_each_release, version};

#[test]
#[ignore = "make test-upgrade"]
fn a_dump_of_each_release_restores_whole() {
    for_each_release(dump_and_restore);
}

fn dump_and_restore(release: Build) {
    let backups = Sandbox::new();
    let old = Site::start(release);
    old.server.connect().run(ROLES);
    let contents = Contents::store(&old.db);
    let dump = |name: &str, options: &[&str]| {
        let mut pg_dump = old.db.program("pg_dump");
        let file = backups.dir().join(name);
        output_of(pg_dump.args(options).arg("--file").arg(file));
    };
    dump("plain", &[]);
    dump("custom", &["--format=custom"]);
    dump("inserts", &["--inserts"]);
    // At 0.1.0, calls are refused in this state, but a backup must not be.
    old.files.install(Build::Current);
    dump("new_files", &[]);
    drop(old);

    let new = Site::start(Build::Current);
    new.server.connect().run(ROLES);
    for name in ["plain", "custom", "inserts", "new_files"] {
        println!("dump: {name}");
        new.server
            .connect()
            .run(&format!("CREATE DATABASE \"{name}\""));
        let (db, file) = (new.server.database(name), backups.dir().join(name));
        if name == "custom" {
            let options = ["--exit-on-error", "--dbname", name];
            output_of(db.program("pg_restore").args(options).arg(file));
        } else {
            output_of(db.psql().arg("--file").arg(file));
        }
        assert_eq!(version(&mut db.connect()), VERSION);
        contents.assert_whole_in(&db);
    }
}
