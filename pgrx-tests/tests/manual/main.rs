//! Following the manual: its examples do what it says, and it describes the whole SQL surface.

mod coming_from;
mod examples;
mod links;
mod managed;
mod moving;
mod operations;
mod page;
mod psql;
mod reader;
mod recipes;
mod reference;
mod runbook;
mod surface;
mod version;

use std::fs;
use std::path::PathBuf;

use beehive_tests::checkout::{path, read};

/// The repository's files with this extension in a directory and below it, of which there must be
/// some. What a build has made or fetched is left out.
fn files(directory: &str, extension: &str) -> Vec<String> {
    let (mut found, mut directories) = (Vec::new(), vec![PathBuf::from(directory)]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(path("").join(&directory)).expect("a directory") {
            let entry = entry.expect("an entry");
            let name = entry.file_name().into_string().expect("a name in UTF-8");
            let file = directory.join(&name);
            if name.starts_with('.') || name == "target" || name == "node_modules" {
                continue;
            } else if entry.file_type().expect("a type").is_dir() {
                directories.push(file);
            } else if file.extension().is_some_and(|it| it == extension) {
                found.push(file.display().to_string());
            }
        }
    }
    assert!(!found.is_empty(), "{directory} has no .{extension} file");
    found
}
