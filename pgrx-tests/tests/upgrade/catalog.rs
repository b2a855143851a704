//! An updated database is the same as a fresh one. This keeps sql/upgrade true to sql/install.

use std::collections::{BTreeMap, BTreeSet};

use beehive_tests::{Build, Database, output_of};

use crate::{Site, UPDATE, for_each_release};

/// Parts of the lines that tell of a database's history, and not of what it declares.
const HISTORY: [&str; 8] = [
    "binary_upgrade_set_next_",
    "binary_upgrade_create_empty_extension",
    "binary_upgrade_set_missing_value",
    "SET relfrozenxid",
    "UPDATE pg_catalog.pg_class",
    "WHERE oid = ",
    "\\restrict",
    "\\unrestrict",
];

/// What the dump has only in terms of OIDs.
const EXTENSION: &str = "
    SELECT format('version %s in %s, relocatable: %s, comment: %s', extversion,
                  extnamespace::regnamespace, extrelocatable, obj_description(oid, 'pg_extension'))
    FROM pg_extension WHERE extname = 'beehive'
    UNION ALL
    SELECT format('dumps %s %s', relation::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS dumped (relation, condition)
    WHERE extname = 'beehive'
    ORDER BY 1";

/// The definition of each object, by its name and kind.
///
/// The dump that pg_upgrade uses spells out an extension's members, of whatever kind: columns in
/// their order, dropped ones too, storage, options, privileges, comments, libraries and symbols.
fn definitions(db: &Database) -> BTreeMap<String, String> {
    let dump = output_of(
        db.program("pg_dump")
            .args(["--binary-upgrade", "--schema-only"]),
    );
    let mut definitions = BTreeMap::new();
    for object in dump.split("\n-- Name: ").skip(1) {
        let (heading, body) = object.split_once('\n').expect("a heading and a body");
        let is_declaration = |line: &&str| {
            let is_history = HISTORY.iter().any(|part| line.contains(part));
            !line.is_empty() && !line.starts_with("--") && !is_history
        };
        let mut lines: Vec<_> = body.lines().filter(is_declaration).collect();
        if heading.contains("Type: ACL;") {
            lines.sort_unstable();
        }
        definitions.insert(heading.to_owned(), lines.join("\n"));
    }
    let extension = db.connect().rows(EXTENSION).join("\n");
    definitions.insert("pg_extension".to_owned(), extension);
    definitions
}

/// A paragraph for each object that the two databases do not have alike.
fn differences(updated: &Database, fresh: &Database) -> Vec<String> {
    let (updated, fresh) = (definitions(updated), definitions(fresh));
    let objects: BTreeSet<_> = updated.keys().chain(fresh.keys()).collect();
    let describe = |object: &String| {
        let [updated, fresh] =
            [&updated, &fresh].map(|side| side.get(object).map_or("(missing)", String::as_str));
        (updated != fresh).then(|| format!("=== {object}\nupdated:\n{updated}\nfresh:\n{fresh}\n"))
    };
    objects.into_iter().filter_map(describe).collect()
}

#[track_caller]
pub fn assert_same(updated: &Database, fresh: &Database) {
    let differences = differences(updated, fresh).join("\n");
    assert!(
        differences.is_empty(),
        "sql/upgrade does not lead to what sql/install makes, in {}:\n\n{differences}",
        updated.name()
    );
}

#[test]
#[ignore = "make test-upgrade"]
fn an_updated_database_equals_a_fresh_one() {
    const INSTALLS: [(&str, &str); 3] = [
        ("plain", "CREATE EXTENSION beehive"),
        (
            "own_schema",
            r#"CREATE SCHEMA "Our Locks"; CREATE EXTENSION beehive SCHEMA "Our Locks""#,
        ),
        (
            "default_privileges",
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app;
             ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO app;
             ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
             CREATE EXTENSION beehive",
        ),
    ];
    for_each_release(|release| {
        let mut site = Site::start(release);
        site.server.connect().run("CREATE ROLE app");
        let create_all = |site: &Site, prefix: &str| {
            INSTALLS.map(|(name, install)| {
                let db = site.server.database(&format!("{prefix}_{name}"));
                let create = format!("CREATE DATABASE {}", db.name());
                site.server.connect().run(&create);
                db.connect().run(install);
                db
            })
        };
        let old = create_all(&site, "updated");
        site.install_current();
        for (old, fresh) in old.iter().zip(&create_all(&site, "fresh")) {
            old.connect().run(UPDATE);
            assert_same(old, fresh);
        }
    });
}

#[test]
#[ignore = "make test-upgrade"]
fn the_comparison_sees_each_kind_of_difference() {
    const CHANGES: [(&str, &str); 10] = [
        (
            "ALTER TABLE beehive_private.grants DISABLE TRIGGER save_levels",
            "save_levels; Type: TRIGGER",
        ),
        (
            "ALTER TABLE beehive_private.events ALTER reason SET STORAGE MAIN",
            "events; Type: TABLE",
        ),
        (
            "ALTER TABLE beehive_private.grants SET (fillfactor = 55)",
            "grants; Type: TABLE",
        ),
        (
            "ALTER SEQUENCE beehive_private.token_ceiling CACHE 5",
            "token_ceiling; Type: SEQUENCE",
        ),
        (
            "REVOKE SELECT ON beehive_jobs FROM PUBLIC",
            "beehive_jobs; Type: ACL",
        ),
        (
            "COMMENT ON VIEW beehive_nodes IS 'Other words.'",
            "beehive_nodes; Type: COMMENT",
        ),
        (
            "ALTER EXTENSION beehive DROP VIEW beehive_stats",
            "beehive_stats; Type: VIEW",
        ),
        (
            "UPDATE pg_proc SET probin = 'other' WHERE proname = 'beehive_create'",
            "beehive_create(text); Type: FUNCTION",
        ),
        (
            "UPDATE pg_proc SET prosrc = 'beehive_report' WHERE proname = 'beehive_cleanup'",
            "beehive_cleanup(); Type: FUNCTION",
        ),
        (
            "UPDATE pg_extension SET extconfig = extconfig[2:], extcondition = extcondition[2:]",
            "pg_extension",
        ),
    ];
    let site = Site::start(Build::Current);
    let fresh = site.server.create_database("fresh");
    for (change, _) in CHANGES {
        site.db.connect().run(change);
    }
    let found = differences(&site.db, &fresh);
    for (change, object) in CHANGES {
        let mut headings = found.iter().filter_map(|found| found.lines().next());
        let is_seen = headings.any(|heading| heading.contains(object));
        assert!(is_seen, "{change} is not among {found:#?}");
    }
}
