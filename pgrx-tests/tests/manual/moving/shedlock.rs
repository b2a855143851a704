//! From ShedLock. Releases 1 and 2 exclude each other by ShedLock's own lock, which is unchanged,
//! so this tests the class that releases 2 and 3 share.

use std::env;

use beehive_tests::{Database, Sandbox, output_of};

use super::blocks;

#[test]
fn the_pages_class_keeps_shedlocks_promises() {
    let [class, _annotated_method] = blocks("Moving from ShedLock", "java");
    // Java runs the first class of a source file, so that one goes right after the imports.
    let (imports, class) = class.split_once("\n\n").expect("imports, then the class");
    let source = [imports, include_str!("UseJobLocks.java"), class].join("\n");
    let (db, sandbox) = (Database::new(), Sandbox::new());
    let jar = env::var_os("JDBC_JAR").unwrap_or("/usr/share/java/postgresql.jar".into());
    let mut java = db.command("java");
    java.env("CLASSPATH", jar);
    let output = output_of(java.arg(sandbox.write("UseJobLocks.java", &source)));
    assert_eq!(
        Vec::from_iter(output.lines()),
        [
            "while it runs: skipped",
            "after it has run: ran",
            "after it has thrown: ran",
            "within its least time: skipped",
            "past its most time: ran",
            "after the late finish: skipped",
        ]
    );
}
