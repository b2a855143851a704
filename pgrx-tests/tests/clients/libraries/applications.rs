//! docs/applications.md, run with the real frameworks and tools by roles that are no superusers.
//! Each test also shows the trouble that its recipe avoids.

use std::fs;
use std::process::{Command, Output};

use beehive_tests::{Database, Locks, Owner, Server, assert_mentions, code_blocks, output_of};
use tempfile::TempDir;

use super::{path, with_clients};

/// The blocks in this language between the heading and the next one.
fn blocks(heading: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(path("docs/applications.md")).expect("the manual");
    let (_, rest) = page.split_once(&format!("# {heading}\n")).expect(heading);
    let section = rest.split("\n##").next().expect("a first part");
    let blocks = code_blocks(section, language).into_iter();
    blocks.map(str::to_owned).collect()
}

fn block(heading: &str, language: &str) -> String {
    let [block] = blocks(heading, language).try_into().expect("one block");
    block
}

/// Python code without its only statement or argument that has `word` in it.
fn without(text: &str, word: &str) -> String {
    let lines = Vec::from_iter(text.lines().filter(|line| line.contains(word)));
    let [line] = lines.try_into().expect("one line");
    text.replace(line.trim(), if line.ends_with(',') { "" } else { "pass" })
}

/// A directory in which commands run as one role of one database.
struct Project {
    directory: TempDir,
    db: Database,
    role: String,
}

impl Project {
    fn new(db: &Database, role: &str) -> Self {
        Self {
            directory: TempDir::new().expect("a directory"),
            db: db.clone(),
            role: role.to_owned(),
        }
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.directory.path().join(name);
        fs::create_dir_all(file.parent().expect("a directory")).expect("mkdir");
        fs::write(file, text).expect("write");
    }

    /// Writes a block of the manual to the file that its first line names.
    fn add(&self, block: &str) {
        let name = block.lines().next().and_then(|it| it.strip_prefix("# "));
        self.write(name.expect("a file's name"), block);
    }

    /// A script that finds the Python packages, and the programs of the server's own version.
    fn shell(&self, script: &str) -> Command {
        let script = format!("cd \"$0\"; PATH=$1:$PATH; {script}");
        let mut shell = with_clients(&self.db, &["sh", "-ec", &script]);
        shell
            .arg(self.directory.path())
            .arg(beehive_tests::pg_bin());
        shell.env("PGUSER", &self.role);
        shell.env("PYTHONDONTWRITEBYTECODE", "1");
        shell
    }

    /// Runs a script that must succeed, and returns both of its output streams.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(&format!("exec 2>&1; {script}")))
    }

    #[track_caller]
    fn fails(&self, script: &str, words: &[&str]) {
        let mut shell = self.shell(&format!("exec 2>&1; {script}"));
        let Output { status, stdout, .. } = shell.output().expect("sh runs");
        let printed = String::from_utf8_lossy(&stdout);
        assert!(!status.success(), "{script} succeeded:\n{printed}");
        assert_mentions(&*printed, words);
    }

    /// Restores a dump as the owner of a new database.
    fn restore(&self, file: &str) -> Database {
        let copy = Database::without_extension("");
        let (owner, mut psql) = (Owner::of(&copy), copy.psql());
        psql.args(["--username", &owner.role, "--file"]);
        output_of(psql.arg(self.directory.path().join(file)));
        copy
    }
}

/// A server of its own, since the recipes name their databases, with the database of the role `shop`.
fn shop(database: &str) -> (Server, Project) {
    let server = Server::builder().set("fsync", "off").start();
    let mut postgres = server.connect();
    postgres.run("CREATE ROLE shop LOGIN CREATEDB");
    postgres.run(&format!("CREATE DATABASE {database} OWNER shop"));
    let project = Project::new(&server.database(database), "shop");
    (server, project)
}

#[test]
fn django() {
    const SETTINGS: &str = r#"
import os
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "USER": "shop",
                         "HOST": os.environ["PGHOST"], "PORT": os.environ["PGPORT"]}}
"#;
    // The example's test runs twice in each of two classes, so that each parallel process repeats it.
    const AGAIN: &str = "
from shop import tests
class First(tests.WelcomeTest):
    test_again = tests.WelcomeTest.test_the_job_starts
class Second(First):
    pass
";
    const TEST: &str = "python -m django test --settings settings --noinput";
    let (server, project) = shop("shop");
    let files = blocks("Django", "python");
    files.iter().for_each(|file| project.add(file));
    project.write("shop/__init__.py", "");
    project.write("shop/migrations/__init__.py", "");
    project.write("shop/test_again.py", AGAIN);
    project.write("settings.py", SETTINGS);
    for options in ["", "--parallel 2"] {
        let printed = project.run(&format!("{TEST} {options}"));
        assert_mentions(&*printed, &["Ran 5 tests", "OK"]);
    }
    let left = "SELECT datname FROM pg_database WHERE datname LIKE 'test%'";
    server.connect().gives(left, "");

    project.add(&without(&files[2], "beehive_reset"));
    project.fails(TEST, &["(None,) != ('welcome',)", "failures=4"]);
}

const MODELS: &str = "
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
class Base(DeclarativeBase):
    pass
class Invoice(Base):
    __tablename__ = 'invoices'
    id: Mapped[int] = mapped_column(primary_key=True)
";

#[test]
fn pytest_with_sqlalchemy() {
    // Each leaves a lock held, a row written, and an open transaction that has changed a lock.
    const UNTIDY: &str = r#"
import pytest
from sqlalchemy import text
from shop.models import Invoice
@pytest.mark.parametrize("node", ["a", "b"])
def test_untidy(session, node):
    assert session.scalar(text("SELECT beehive_try_acquire('left', :node)"), {"node": node}), "still held"
    session.add(Invoice(id=1))
    session.commit()
    session.execute(text("SELECT beehive_try_acquire('open')"))
"#;
    const TEST: &str = "python -m pytest --quiet -W error";
    let (_server, project) = shop("shop_test");
    let files = blocks("pytest with SQLAlchemy", "python");
    files.iter().for_each(|file| project.add(file));
    project.write("shop/models.py", MODELS);
    project.write("test_untidy.py", UNTIDY);
    for _ in ["creates the extension", "drops it first"] {
        assert_mentions(&*project.run(TEST), &["3 passed"]);
    }

    project.add(&without(&files[0], "beehive_reset"));
    project.fails(TEST, &["still held", "1 failed, 2 passed"]);
}

#[test]
fn alembic() {
    const ENV: &str = "
from alembic import context
from sqlalchemy import create_engine
from models import Base
target_metadata = Base.metadata
connection = create_engine('postgresql+psycopg://').connect()
target_metadata.create_all(connection)
";
    const CHECK: &str = "alembic check";
    let db = Database::new();
    let project = Project::new(&db, &Owner::of(&db).role);
    project.write("models.py", MODELS);
    project.run("alembic init migrations");
    let configure = |call: &str| {
        let env = format!("{ENV}{call}\ncontext.run_migrations()\n");
        project.write("migrations/env.py", &env);
    };
    let call = block("Alembic", "python");
    configure(&without(&call, "include_name"));
    project.fails(CHECK, &["'remove_table', Table('entries'"]);

    configure(&call);
    assert_mentions(&*project.run(CHECK), &["No new upgrade operations"]);
    (db.connect()).run("CREATE SCHEMA other; CREATE TABLE other.stale ()");
    project.fails(CHECK, &["'remove_table', Table('stale'"]);
}

#[test]
fn a_cleaner_that_leaves_the_schema_out_keeps_the_levels() {
    const EVERY_TABLE: &str = "SELECT relid::regclass FROM pg_stat_user_tables";
    let db = Database::new();
    let (owner, mut postgres) = (Owner::of(&db), db.connect());
    let mut conn = owner.connect();
    conn.run("CREATE TABLE work AS SELECT 1");
    let ours = block("Truncating every table", "sql");
    let [ours, all] = [&ours, EVERY_TABLE].map(|query| postgres.rows(query).join(", "));
    conn.fails(&format!("TRUNCATE {all}"), "42501");
    conn.run(&format!("TRUNCATE {ours}"));
    conn.gives("TABLE work", "");

    postgres.run("SET session_replication_role = replica");
    for (command, levels) in [
        (format!("TRUNCATE {ours}"), "1"),
        (format!("TRUNCATE {all}"), "0"),
        ("DELETE FROM beehive_private.grants".to_owned(), "0"),
    ] {
        conn.run("SELECT beehive_grant('pg_monitor')");
        postgres.run(&command);
        postgres.gives("SELECT count(*) FROM beehive_grants", levels);
    }
}

/// A database with the table `work`, and a role that may read it and holds the lock `x`.
fn application() -> (Database, String) {
    let db = Database::new();
    let role = db.create_role("app");
    db.connect().run(&format!(
        "SELECT beehive_grant('{role}'); CREATE TABLE work AS SELECT 1; GRANT SELECT ON work TO PUBLIC"
    ));
    db.connect_as(&role).takes("x");
    (db, role)
}

#[test]
fn a_dump_by_the_applications_role() {
    let (db, role) = application();
    let project = Project::new(&db, &role);
    let is_before_18 = "SELECT current_setting('server_version_num')::int < 180000";
    let denied = if db.connect().is(is_before_18) {
        "permission denied for schema beehive_private"
    } else {
        "failed to get data for sequence"
    };
    project.fails("pg_dump", &[denied]);

    project.run(&block("As the application's role", "sh"));
    let mut copy = project.restore("app.sql").connect();
    copy.gives("TABLE work", "1");
    copy.gives("TABLE beehive_grants", "");
    copy.takes("x");

    db.connect()
        .run(&format!("GRANT pg_read_all_data TO {role}"));
    assert_mentions(&*project.run("pg_dump"), &["COPY beehive_private.entries"]);
}

#[test]
fn a_schema_only_dump() {
    let (db, role) = application();
    let project = Project::new(&db, &Owner::of(&db).role);
    let commands = block("Schema only", "sh");
    let (dump, _) = commands.split_once('\n').expect("two commands");
    project.run(dump);
    let mut denied = project.restore("schema.sql").connect_as(&role);
    denied.fails("SELECT beehive_try_acquire('x')", "42501");

    project.run(&commands);
    project.restore("schema.sql").connect_as(&role).takes("x");
}
