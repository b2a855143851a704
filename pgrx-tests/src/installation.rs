//! A PostgreSQL whose beehive files a test may change, as a package manager would.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::{env, fs};

use crate::{Server, ServerBuilder, output_of};

/// The `bin` directories of the copies of PostgreSQL that no test is using.
static SPARES: LazyLock<Mutex<Vec<PathBuf>>> = LazyLock::new(|| {
    let bins = path_in("BEEHIVE_SPARE_PG_BINS");
    Mutex::new(env::split_paths(&bins).collect())
});
static SPARE_RETURNED: Condvar = Condvar::new();

/// A version of beehive that `make test-upgrade` has built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// 0.1.0, from its commit.
    Released,
    /// The checkout.
    Current,
}

impl Build {
    /// The directory that has the contents of its tarball.
    pub fn dir(self) -> PathBuf {
        path_in(match self {
            Self::Released => "BEEHIVE_RELEASED_BUILD",
            Self::Current => "BEEHIVE_BUILD",
        })
    }
}

/// What becomes of 0.1.0's library when the checkout's files arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldLibrary {
    /// It stays, as the installer and the packages have it.
    Kept,
    /// Its name leads to the new library, as after the swap of an image.
    Replaced,
}

/// One test's copy of PostgreSQL. Drop its servers first, since the next test then gets it.
pub struct Installation {
    bin: PathBuf,
}

impl Installation {
    /// Waits for a spare copy, and makes `build` its only beehive. A test takes one at a time.
    pub fn of(build: Build) -> Self {
        let spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
        let spares = SPARE_RETURNED.wait_while(spares, |spares| spares.is_empty());
        let bin = spares.unwrap_or_else(PoisonError::into_inner).pop();
        let installation = Self {
            bin: bin.expect("a spare has been returned"),
        };
        let extension_dir = installation.directory("--sharedir").join("extension");
        for directory in [installation.lib_dir(), extension_dir] {
            remove_beehive_from(&directory);
        }
        installation.install(build);
        installation
    }

    /// Describes a server that runs from it.
    pub fn server(&self) -> ServerBuilder {
        Server::builder_for(&self.bin)
    }

    /// The server's `$libdir`.
    pub fn lib_dir(&self) -> PathBuf {
        self.directory("--pkglibdir")
    }

    /// Runs the installer of `build`, and returns what it printed.
    pub fn install(&self, build: Build) -> String {
        output_of(
            Command::new(build.dir().join("install.sh"))
                .env("PG_CONFIG", self.bin.join("pg_config"))
                .env_remove("DESTDIR"),
        )
    }

    /// Installs the checkout's files over 0.1.0's.
    pub fn upgrade(&self, old_library: OldLibrary) {
        let printed = self.install(Build::Current);
        if old_library == OldLibrary::Replaced {
            let mut lines = printed.lines().map(str::trim);
            let command = lines.find(|line| line.starts_with("ln "));
            let command = command.expect("the installer says how to replace the old library");
            output_of(Command::new("sh").args(["-c", command]));
        }
    }

    fn directory(&self, option: &str) -> PathBuf {
        output_of(Command::new(self.bin.join("pg_config")).arg(option)).into()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let mut spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
        spares.push(self.bin.clone());
        SPARE_RETURNED.notify_one();
    }
}

fn remove_beehive_from(directory: &Path) {
    for entry in fs::read_dir(directory).expect("PostgreSQL's directory") {
        let entry = entry.expect("a directory entry");
        if entry.file_name().as_encoded_bytes().starts_with(b"beehive") {
            fs::remove_file(entry.path()).expect("the copy is writable");
        }
    }
}

fn path_in(variable: &str) -> PathBuf {
    let value = env::var_os(variable);
    let value = value.unwrap_or_else(|| panic!("{variable} is not set: use `make test-upgrade`"));
    value.into()
}
