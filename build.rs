//! Gives the library the checksums by which it recognises its own SQL and its own shared memory.

use std::process::Command;

fn main() {
    for path in ["src", "sql/install", "scripts/fingerprint"] {
        println!("cargo::rerun-if-changed={path}");
    }
    for (what, variable) in [("sql", "SQL"), ("build", "BUILD")] {
        let output = Command::new("scripts/fingerprint").arg(what).output();
        let output = output.expect("scripts/fingerprint runs");
        assert!(output.status.success(), "{output:?}");
        let checksum = String::from_utf8_lossy(&output.stdout);
        println!(
            "cargo::rustc-env=BEEHIVE_{variable}_FINGERPRINT={}",
            checksum.trim()
        );
    }
}
