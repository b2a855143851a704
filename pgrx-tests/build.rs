//! Compiles the libraries that the tests load into servers. Cargo cannot make a `cdylib` a dependency.

use std::env;
use std::process::Command;

fn main() {
    compile("preload/clock.rs");
    compile("preload/commit_hook.rs");
}

fn compile(source: &str) {
    println!("cargo::rerun-if-changed={source}");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--crate-type=cdylib", "-O"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", source, "--out-dir"])
        .arg(variable("OUT_DIR"))
        .status();
    assert!(status.expect("rustc runs").success());
}
