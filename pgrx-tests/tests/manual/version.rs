//! The version is Cargo.toml's. What cannot be derived from it must agree with it.

use beehive_tests::{Database, literal};

use crate::read;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_installed_extension_has_cargos_version() {
    let installed = "SELECT extversion FROM pg_extension WHERE extname = 'beehive'";
    assert_eq!(Database::new().connect().text(installed), VERSION);
}

#[test]
fn the_pgxn_metadata_has_cargos_version() {
    let versions = Database::without_extension("").connect().text(&format!(
        "SELECT meta ->> 'version', meta #>> '{{provides,beehive,version}}' FROM CAST({} AS json) meta",
        literal(&read("META.json"))
    ));
    assert_eq!(versions, format!("{VERSION}|{VERSION}"));
}

#[test]
fn the_kubernetes_manifest_has_cargos_version() {
    let manifest = read("deploy/cloudnative-pg.yaml");
    assert!(manifest.contains(&format!("/beehive-extension:{VERSION}-pg18\n")));
    assert!(manifest.contains(&format!(" version: {VERSION}\n")));
}
