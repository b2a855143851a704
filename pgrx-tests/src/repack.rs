//! Running pg_repack on a busy machine.

use std::path::Path;

use crate::{Database, eventually};

impl Database {
    /// Whether pg_repack is installed beside this server.
    pub fn has_pg_repack(&self) -> bool {
        Path::new(self.program("pg_repack").get_program()).exists()
    }

    /// Runs pg_repack, whose extension must be there. It asks for its locks with a short statement
    /// timeout, which under load can cancel its next statement instead. It is then run again.
    #[track_caller]
    pub fn repack(&self, args: &[&str]) {
        eventually("pg_repack succeeds", || {
            let output = self.program("pg_repack").args(args).output();
            let output = output.expect("pg_repack runs");
            if !output.status.success() {
                let printed = String::from_utf8_lossy(&output.stderr);
                assert!(printed.contains("statement timeout"), "{printed}");
                // This removes the triggers and tables that the failed run has left.
                let reinstall = "DROP EXTENSION pg_repack CASCADE; CREATE EXTENSION pg_repack";
                let mut admin = self.connect();
                eventually(reinstall, || admin.try_rows(reinstall).is_ok());
            }
            output.status.success()
        });
    }
}
