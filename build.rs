//! Gives the library the checksums by which it recognises its own SQL and its own shared memory,
//! and the few declarations of the server's for which pgrx's bindings are missing or will not do.

use std::env;
use std::path::Path;
use std::process::Command;

/// Patterns for the names that `pg::bindings` has. Any other type that these use is pgrx's.
const BOUND: &[&str] = &[
    "BT(Scan(Opaque|Pos)|PageOpaque|VacuumPosting|CycleId|ArrayKeyInfo).*|ScanDirection",
    "BTP_(LEAF|DELETED|HALF_DEAD)|P_NONE|INDEX_ALT_TID_MASK",
    "_bt_delitems_vacuum|_bt_vacuum_cycleid",
    "xl_heap_inplace|XLOG_HEAP_INPLACE",
    "PQcommMethods|PqCommMethods|pq_check_connection|PORT_SOCKET_OFFSET",
    "ADDIN_SHMEM_INIT_LOCK_OFFSET|LAST_LOCKTAG_TYPE|BOOTSTRAP_SUPERUSERID",
    // Their errors have to pass unchanged, and pgrx's bindings would turn those into panics.
    "AfterTriggerEndQuery|SPI_commit|ThrowErrorData|ReThrowError",
    "standard_ExecutorEnd|standard_ProcessUtility",
    // These raise no error. pgrx's guard against one would cost more than most of them do.
    "hash_bytes_extended|heap_deform_tuple|LockBuffer|ReleaseBuffer",
];

/// Functions that are declared as safe to call: they take no pointer, raise no error, and only
/// report the state of this backend.
const SAFE: &[&str] = &[
    "GetCurrentSubTransactionId",
    "GetCurrentTransactionIdIfAny",
    "GetDatabaseEncoding",
    "GetTopTransactionIdIfAny",
    "GetUserId",
    "RecoveryInProgress",
    "TransactionIdIsCurrentTransactionId",
];

fn main() {
    for path in ["src", "sql/install", "scripts/fingerprint"] {
        println!("cargo::rerun-if-changed={path}");
    }
    for (what, variable) in [("sql", "SQL"), ("build", "BUILD")] {
        let checksum = output_of("scripts/fingerprint", what);
        println!("cargo::rustc-env=BEEHIVE_{variable}_FINGERPRINT={checksum}");
    }
    generate_bindings();
}

fn generate_bindings() {
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let pg_config = env::var("PGRX_PG_CONFIG_PATH").expect(".cargo/config.toml has a default");
    let out = env::var("OUT_DIR").expect("cargo sets it");
    let mut bindings = bindgen::builder()
        .header("src/pg/bindings.h")
        .clang_arg(format!(
            "-I{}",
            output_of(&pg_config, "--includedir-server")
        ))
        .clang_args(output_of(&pg_config, "--cppflags").split_whitespace())
        .allowlist_item([BOUND, SAFE].concat().join("|"))
        .constified_enum_module("ProcessUtilityContext")
        .opaque_type("BTArrayKeyInfo")
        .allowlist_recursively(false)
        .layout_tests(false)
        .derive_debug(false)
        .derive_copy(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .generate()
        .expect("the server's headers can be read")
        .to_string();
    for name in SAFE {
        bindings = bindings.replace(&format!("fn {name}"), &format!("safe fn {name}"));
    }
    std::fs::write(Path::new(&out).join("bindings.rs"), bindings)
        .expect("the output directory can be written");
}

fn output_of(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output();
    let output = output.unwrap_or_else(|error| panic!("could not run {program}: {error}"));
    assert!(output.status.success(), "{program}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
