//! Reading a crontab or a directory of them, and noticing a change.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::geteuid;

use crate::options::crontab::Crontab;

const MOST_BYTES: u64 = 1 << 20;

/// Of a directory, cron reads the files whose names have only letters, digits, `_` and `-`.
fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_plain = |it: &u8| it.is_ascii_alphanumeric() || b"_-".contains(it);
        if entry.file_name().as_bytes().iter().all(is_plain) && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

pub fn read(options: &Crontab) -> Result<Vec<(PathBuf, Vec<u8>)>, String> {
    let path = &options.file;
    let about = |path: &Path, error| format!("{}: {error}", path.display());
    let files = list(path).map_err(|error| about(path, error))?;
    if options.system && path.is_dir() {
        let trusted = fs::metadata(path).and_then(|it| require_trusted(path, &it));
        trusted.map_err(|error| about(path, error))?;
    }
    let read = |file: PathBuf| match read_one(&file, options) {
        Ok(bytes) => Ok((file, bytes)),
        Err(error) => Err(about(&file, error)),
    };
    files.into_iter().map(read).collect()
}

fn read_one(path: &Path, options: &Crontab) -> io::Result<Vec<u8>> {
    // To wait for a pipe would hold up the renewals.
    let flags = if options.check { 0 } else { libc::O_NONBLOCK };
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() && !options.check {
        return Err(io::Error::other(
            "it is not a regular file. Save the crontab in one.",
        ));
    }
    if options.system {
        require_trusted(path, &metadata)?;
    }
    let mut bytes = Vec::new();
    match file.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MOST_BYTES => Ok(bytes),
        _ => Err(io::Error::other(
            "it is larger than 1 MiB. Split it into the files of a directory.",
        )),
    }
}

/// Whoever can write a system crontab can run commands with this process's rights.
fn require_trusted(path: &Path, opened: &Metadata) -> io::Result<()> {
    let is_trusted = |it: &Metadata| [0, geteuid().as_raw()].contains(&it.uid());
    let problem = if !is_trusted(opened) {
        "with --system, it must belong to root. Run chown root on it."
    } else if !is_trusted(&fs::symlink_metadata(path)?) {
        "with --system, a link must belong to root too. Run chown -h root on it."
    } else if opened.mode() & 0o022 != 0 {
        "with --system, only its owner may be able to write to it. Run chmod go-w on it."
    } else {
        return Ok(());
    };
    Err(io::Error::other(problem))
}

/// Differs after any change of the files.
type Stamp = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

fn stamp(path: &Path) -> Stamp {
    let of = |it: Metadata| (it.ino(), it.size(), it.ctime(), it.ctime_nsec());
    let files = list(path).unwrap_or_default().into_iter();
    Vec::from_iter(files.map(|file| (file.clone(), fs::metadata(file).ok().map(of))))
}

pub struct Watch {
    path: PathBuf,
    read: Stamp,
    seen: Stamp,
}

impl Watch {
    pub fn new(path: &Path) -> Self {
        let (path, seen) = (path.to_owned(), stamp(path));
        Self {
            path,
            read: seen.clone(),
            seen,
        }
    }

    /// A change counts once two looks agree, so that a file is not read while it is being written.
    pub fn has_changed(&mut self) -> bool {
        let earlier = std::mem::replace(&mut self.seen, stamp(&self.path));
        earlier == self.seen && self.seen != self.read
    }

    /// Whether the files are still as they were when they were read.
    pub fn is_settled(&self) -> bool {
        stamp(&self.path) == self.read
    }

    /// What the last look saw is about to be read.
    pub fn settle(&mut self) {
        self.read.clone_from(&self.seen);
    }
}
