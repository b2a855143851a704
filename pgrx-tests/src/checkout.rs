//! The repository's own files.

use std::fs;
use std::path::{Path, PathBuf};

/// The path of one of the repository's files.
pub fn path(name: &str) -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().expect("the checkout").join(name)
}

/// The text of one of the repository's files.
pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
