//! Gives the library the checksums by which it recognises its own SQL and its own shared memory,
//! and the few declarations of the server's that pgrx has no bindings for.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    for path in ["src", "sql/install", "scripts/fingerprint"] {
        println!("cargo::rerun-if-changed={path}");
    }
    for (what, variable) in [("sql", "SQL"), ("build", "BUILD")] {
        let checksum = output_of("scripts/fingerprint", what);
        println!("cargo::rustc-env=BEEHIVE_{variable}_FINGERPRINT={checksum}");
    }
    bind_btree();
}

fn bind_btree() {
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let pg_config = env::var("PGRX_PG_CONFIG_PATH").expect(".cargo/config.toml has a default");
    let out = env::var("OUT_DIR").expect("cargo sets it");
    bindgen::builder()
        .header_contents(
            "btree.h",
            "#include \"postgres.h\"\n#include \"access/nbtree.h\"",
        )
        .clang_arg(format!(
            "-I{}",
            output_of(&pg_config, "--includedir-server")
        ))
        .clang_args(output_of(&pg_config, "--cppflags").split_whitespace())
        .allowlist_type(
            "BT(Scan(Opaque|Pos)|PageOpaque|VacuumPosting|CycleId|ArrayKeyInfo).*|ScanDirection",
        )
        .allowlist_var("BTP_(LEAF|DELETED|HALF_DEAD)|P_NONE")
        .allowlist_function("_bt_delitems_vacuum")
        .opaque_type("BTArrayKeyInfo")
        .allowlist_recursively(false)
        .layout_tests(false)
        .derive_debug(false)
        .derive_copy(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .generate()
        .expect("the server's headers can be read")
        .write_to_file(Path::new(&out).join("btree.rs"))
        .expect("the output directory can be written");
}

fn output_of(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output();
    let output = output.unwrap_or_else(|error| panic!("could not run {program}: {error}"));
    assert!(output.status.success(), "{program}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
