//! Installs the Node library outside the checkout, and uses it there in each way that it claims.

use std::fs;

use beehive_tests::{Database, output_of};
use tempfile::TempDir;

use super::{first_block, path, with_clients};

/// An error from a dependency that uses `require` must match the class that was imported.
const ONE_COPY: &str = r#"
    const assert = require("node:assert/strict");
    const required = require("beehive-client");
    assert.ok(required.Beehive && required.LockLostError);
    import("beehive-client").then((imported) => {
      for (const name of Object.keys(required)) assert.equal(imported[name], required[name], name);
    });"#;

#[test]
fn it_loads_both_ways_with_types_and_runs_its_examples() {
    let (project, database) = (TempDir::new().expect("a directory"), Database::new());
    let mut admin = database.connect();
    admin.run("CREATE TABLE sent (token bigint)");
    // Other tests are reading dist/, so it is packed as it was built.
    let pack = r#"cd clients/node && npm pack --ignore-scripts --pack-destination "$0""#;
    output_of(with_clients(&database, &["sh", "-ec", pack]).arg(project.path()));
    for (file, text) in [
        ("package.json", "{}"),
        ("one-copy.cjs", ONE_COPY),
        ("manual.mts", &first_block("docs/clients.md", "js")),
        ("readme.mjs", &first_block("clients/node/README.md", "js")),
    ] {
        fs::write(project.path().join(file), text).expect("write");
    }
    let run = |script: &str| {
        let mut shell = database.command("sh");
        shell.args(["-ec", script]).arg(path(""));
        output_of(shell.current_dir(&project))
    };
    run(&format!(
        r#"npm install --engine-strict --prefer-offline --no-audit --no-fund ./beehive-client-{}.tgz
           cmp node_modules/beehive-client/LICENSE "$0/LICENSE"
           node one-copy.cjs
           node "$0/clients/node/test/check-types.mjs"
           "$0/clients/node/node_modules/.bin/tsc" --strict --skipLibCheck --module nodenext manual.mts
           node manual.mjs"#,
        env!("CARGO_PKG_VERSION")
    ));
    assert_eq!(admin.int("SELECT count(*) FROM sent WHERE token > 0"), 1);

    let printed = run("node readme.mjs");
    assert!(printed.starts_with("holding billing with"), "{printed}");
    assert!(printed.ends_with("sending the digest"), "{printed}");
    let runs = admin.text("SELECT job, state FROM beehive_job_runs");
    assert_eq!(runs, "digest|succeeded");
    assert_eq!(admin.int("SELECT count(*) FROM beehive_held_locks"), 0);
}
