//! A database's owner that is no superuser, and the limits that it stays within.

use std::fs;
use std::path::Path;

use crate::{Conn, Database, Locks, literal};

/// Statements that must be denied for each of beehive's tables, whose name replaces `{}`.
const ON_EACH_TABLE: [&str; 12] = [
    "INSERT INTO {} DEFAULT VALUES",
    "COPY {} FROM STDIN",
    "DELETE FROM {}",
    "TRUNCATE {}",
    "SELECT FROM {} FOR UPDATE",
    "LOCK TABLE {} IN ROW EXCLUSIVE MODE",
    "CREATE TRIGGER t BEFORE UPDATE ON {} EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    "CREATE RULE r AS ON UPDATE TO {} DO NOTHING",
    "CREATE TABLE child () INHERITS ({})",
    "ALTER TABLE {} OWNER TO CURRENT_USER",
    "ALTER EXTENSION beehive DROP TABLE {}",
    "DROP TABLE {}",
];

const ON_THE_REST: [&str; 10] = [
    "UPDATE beehive_private.entries SET token = 1",
    "SELECT setval('beehive_private.token_ceiling', 1)",
    "SELECT nextval('beehive_private.token_ceiling')",
    "CREATE TABLE beehive_private.own ()",
    "ALTER SCHEMA beehive_private RENAME TO moved",
    "ALTER EXTENSION beehive DROP SCHEMA beehive_private",
    "ALTER FUNCTION beehive_private.save_levels RENAME TO moved",
    "ALTER FUNCTION beehive_node_id SECURITY DEFINER",
    "CREATE OR REPLACE FUNCTION beehive_node_id() RETURNS text RETURN 'own'",
    "ALTER VIEW beehive_job_runs RENAME TO moved",
];

/// The objects that depend on a decoy, apart from the operators that are decoys themselves.
const CAPTURED: &str = "
    SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
    WHERE classid <> 'pg_operator'::regclass AND (refclassid, refobjid) IN (
        SELECT tableoid, oid FROM pg_proc WHERE prosrc LIKE '%RAISE division_by_zero%'
        UNION SELECT tableoid, oid FROM pg_operator WHERE oprnamespace = 'locks'::regnamespace)";

/// The role that owns a database.
pub struct Owner {
    db: Database,
    /// Its name.
    pub role: String,
}

impl Owner {
    /// Gives the database to a new role.
    pub fn of(db: &Database) -> Self {
        Self::named(db, "owner")
    }

    /// The same, with this stem for the role's name.
    pub fn named(db: &Database, stem: &str) -> Self {
        let role = db.create_role(stem);
        (db.connect()).run(&format!("ALTER DATABASE {} OWNER TO {role}", db.name()));
        let db = db.clone();
        Self { db, role }
    }

    /// Connects as the owner.
    pub fn connect(&self) -> Conn {
        self.db.connect_as(&self.role)
    }

    /// Runs a command among failing look-alikes of what beehive's scripts use, in the schema
    /// `locks`. Asserts that the command neither calls one nor stores a reference to one.
    #[track_caller]
    pub fn run_among_decoys(&self, command: &str) {
        let mut conn = self.connect();
        conn.run(&format!("SET decoys.scripts = {}", literal(&scripts())));
        conn.run(include_str!("decoys.sql"));
        conn.run(command);
        self.db.connect().gives(CAPTURED, "");
    }

    /// Asserts that the owner can change neither the tables nor any code of the extension, which
    /// is in `schema`, and that none of that code runs with a superuser's privileges.
    #[track_caller]
    pub fn assert_confined(&self, schema: &str) {
        let mut conn = self.connect();
        conn.gives("SELECT proname FROM pg_proc WHERE prosecdef", "");
        let tables = conn.rows(
            "SELECT 'beehive_private.' || tablename FROM pg_tables WHERE schemaname = 'beehive_private'",
        );
        assert!(!tables.is_empty());
        conn.run(&format!("SET search_path = {schema}"));
        let on_tables = tables.iter().flat_map(|table| {
            // A grant of a privilege that the grantor lacks is only a warning.
            let grant = format!("GRANT ALL ON {table} TO CURRENT_USER");
            ON_EACH_TABLE.map(|statement| format!("{grant}; {}", statement.replace("{}", table)))
        });
        for statement in on_tables.chain(ON_THE_REST.map(String::from)) {
            conn.fails(&statement, "42501");
        }
    }
}

/// The text of the install script and of every upgrade script.
fn scripts() -> String {
    let sql = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sql");
    let directories = ["install", "upgrade"].map(|name| fs::read_dir(sql.join(name)));
    let files = (directories.into_iter()).flat_map(|files| files.expect("the scripts"));
    let text = |file: fs::DirEntry| fs::read_to_string(file.path()).expect("a script");
    files.map(|file| text(file.expect("a file"))).collect()
}
