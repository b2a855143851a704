//! What the libraries in `clients/` do and the command does not, together and each in its own way.

mod applications;
mod go;
mod installing;
mod node_frameworks;
mod node_package;
mod own_tests;
mod readme;
mod scenarios;
mod shedlock;

use std::fs;
use std::process::Command;

use beehive_tests::Database;
use beehive_tests::checkout::path;

/// The first code block in this language on a page of the manual.
fn first_block(page: &str, language: &str) -> String {
    let page = fs::read_to_string(path(page)).expect("the manual");
    let (_, rest) = (page.split_once(&format!("```{language}\n"))).expect("an example");
    rest.split_once("```").expect("its end").0.to_owned()
}

fn jdbc_url(database: &Database) -> String {
    let (port, name) = (database.port(), database.name());
    format!("jdbc:postgresql://127.0.0.1:{port}/{name}?user=postgres")
}

/// A command that runs in the checkout, where it finds the built libraries and their test tools.
fn with_clients(database: &Database, words: &[&str]) -> Command {
    let mut command = database.command(path("scripts/with-clients"));
    // Without this variable the libraries' tests refuse to run, lest they reach a real database.
    command.env("BEEHIVE_TEST_SERVER", jdbc_url(database));
    command.args(words);
    command
}
