//! From ShedLock, with its own provider for a table.

use beehive_tests::checkout::path;
use beehive_tests::{Database, Sandbox, output_of};

use super::blocks;

#[test]
fn release_two_excludes_shedlocks_table_and_beehive() {
    let [second] = blocks("Moving from ShedLock", "java");
    let source = include_str!("Releases.java").replace("// The manual's code.", second);
    let (db, sandbox) = (Database::new(), Sandbox::new());
    db.connect().run(
        "CREATE TABLE shedlock (name varchar(64) PRIMARY KEY, lock_until timestamp NOT NULL,
             locked_at timestamp NOT NULL, locked_by varchar(255) NOT NULL)",
    );
    let mut java = db.command(path("scripts/with-clients"));
    let script = r#"java -XX:TieredStopAtLevel=1 -cp "$SHEDLOCK_CLASSPATH" "$@""#;
    java.args(["sh", "-c", script, "sh"]);
    java.arg(sandbox.write("Releases.java", &source));
    let (port, name) = (db.port(), db.name());
    java.arg(format!(
        "jdbc:postgresql://127.0.0.1:{port}/{name}?user=postgres"
    ));
    assert_eq!(
        Vec::from_iter(output_of(&mut java).lines()),
        [
            "while 1 runs: 3",
            "afterwards: 2 1 3",
            "while 2 runs:",
            "afterwards: 2 1 3",
            "while 3 runs: 1",
            "afterwards: 2 1 3",
            "within the least time of 2's extension:",
        ]
    );
}
