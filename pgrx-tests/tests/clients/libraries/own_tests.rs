//! Runs the tests that each library has in its own language. Each file gets a database.

use std::{fs, thread};

use beehive_tests::{Database, output_of};

use super::{path, with_clients};

/// Runs `test` for all the files whose names contain `mark` at once, since they wait for leases.
fn for_each_file(directory: &str, mark: &str, test: impl Fn(&Database, &str) + Sync) {
    let files: Vec<String> = (fs::read_dir(path(directory)).expect("the tests"))
        .map(|file| file.expect("a file").file_name().display().to_string())
        .filter(|name| name.contains(mark))
        .collect();
    assert!(!files.is_empty(), "{directory} has no tests");
    thread::scope(|scope| {
        for file in &files {
            scope.spawn(|| test(&Database::new(), file));
        }
    });
}

#[test]
fn python() {
    for_each_file("clients/python/tests", "test_", |database, file| {
        let file = format!("clients/python/tests/{file}");
        output_of(&mut with_clients(database, &["pytest", "--quiet", &file]));
    });
}

#[test]
fn node() {
    for_each_file("clients/node/test", ".test.", |database, file| {
        let file = format!("clients/node/test/{file}");
        let node = ["node", "--test", "--test-reporter=spec", &file];
        output_of(&mut with_clients(database, &node));
    });
}

#[test]
fn java() {
    let directory = "clients/java/client/src/test/java/beehive";
    for_each_file(directory, "Test.java", |database, file| {
        let class = format!("--select-class=beehive.{}", file.trim_end_matches(".java"));
        let launcher = "org.junit.platform.console.ConsoleLauncher";
        let java = [
            "java",
            "-XX:TieredStopAtLevel=1",
            launcher,
            "execute",
            &class,
        ];
        output_of(
            with_clients(database, &java).args(["--fail-if-no-tests", "--disable-ansi-colors"]),
        );
    });
}
