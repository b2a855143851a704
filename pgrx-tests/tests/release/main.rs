//! What ships around the extension: the manual and the SQL surface.

mod managed;
mod operations;
mod page;
mod psql;
mod readme;
mod surface;
mod version;

use std::fs;
use std::path::{Path, PathBuf};

/// The path of one of the repository's files.
fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

/// The text of one of the repository's files.
fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
