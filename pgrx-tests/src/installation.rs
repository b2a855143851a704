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
    V0_1,
    /// 0.2.0, from its commit.
    V0_2,
    /// The checkout.
    Current,
}

impl Build {
    /// The versions that the checkout updates from.
    pub const RELEASES: [Self; 2] = [Self::V0_1, Self::V0_2];

    /// The directory that has the contents of its tarball.
    pub fn dir(self) -> PathBuf {
        path_in(match self {
            Self::V0_1 => "BEEHIVE_0_1_BUILD",
            Self::V0_2 => "BEEHIVE_0_2_BUILD",
            Self::Current => "BEEHIVE_BUILD",
        })
    }

    /// The top of a release's sources.
    pub fn source(self) -> PathBuf {
        self.dir().join("source")
    }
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
        installation.install_alone(build);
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

    /// Runs the installer of `build`.
    pub fn install(&self, build: Build) {
        output_of(
            Command::new(build.dir().join("install.sh"))
                .env("PG_CONFIG", self.bin.join("pg_config"))
                .env_remove("DESTDIR"),
        );
    }

    /// Leaves only the files of `build`, as a new container image does.
    pub fn install_alone(&self, build: Build) {
        remove_beehive_from(&self.lib_dir());
        remove_beehive_from(&self.directory("--sharedir").join("extension"));
        self.install(build);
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
