//! Compiles the library that `FakeClock` preloads. Cargo cannot make a `cdylib` a dependency.

use std::env;
use std::process::Command;

const SOURCE: &str = "preload/clock.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--crate-type=cdylib", "-O"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", SOURCE, "--out-dir"])
        .arg(variable("OUT_DIR"))
        .status();
    assert!(status.expect("rustc runs").success());
}
