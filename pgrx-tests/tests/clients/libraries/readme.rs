//! The README's first lock from the command and from Python.

use std::fs;
use std::process::Command;

use beehive_tests::{Database, beehive_program, output_of};

use super::{first_block, path, with_clients};

fn assert_holds_and_releases(database: &Database, mut example: Command) {
    let printed = output_of(&mut example);
    let token = printed.strip_prefix("holding billing with token ");
    let token: i64 = token.and_then(|it| it.parse().ok()).expect(&printed);
    let mut admin = database.connect();
    let locks = admin.text("SELECT name, state FROM beehive_locks");
    assert_eq!(locks, "billing|free");
    assert!((1..admin.int("SELECT beehive_acquire('billing')")).contains(&token));
}

#[test]
fn the_command_holds_the_lock() {
    let readme = fs::read_to_string(path("README.md")).expect("the README");
    let line = readme.lines().find(|line| line.starts_with("beehive run "));
    let script = line.expect("an example").replacen("beehive", "\"$0\"", 1);
    let database = Database::new();
    let mut shell = database.command("sh");
    shell.args(["-c", &script]).arg(beehive_program());
    assert_holds_and_releases(&database, shell);
}

#[test]
fn python_holds_the_lock() {
    let (database, script) = (Database::new(), first_block("README.md", "python"));
    let python = with_clients(&database, &["python3", "-c", &script]);
    assert_holds_and_releases(&database, python);
}
