//! Installs each library outside the checkout, and runs its example from the manual there.

use std::fs;

use beehive_tests::{Database, output_of};
use tempfile::TempDir;

use super::{first_block, jdbc_url, path, with_clients};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An empty directory, and a database for the manual's examples.
struct Project {
    directory: TempDir,
    database: Database,
}

impl Project {
    fn new() -> Self {
        let (directory, database) = (TempDir::new().expect("a directory"), Database::new());
        database.connect().run("CREATE TABLE sent (token bigint)");
        Self {
            directory,
            database,
        }
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.directory.path().join(file), text).expect("write");
    }

    /// Runs a script in the checkout, with the project's directory as `$0`.
    fn build(&self, script: &str) {
        let mut shell = with_clients(&self.database, &["sh", "-ec", script]);
        output_of(shell.arg(self.directory.path()));
    }

    /// Runs a script in the project's directory, with nothing that leads to the libraries' source.
    fn run(&self, script: &str) -> String {
        let mut shell = self.database.command("sh");
        shell.args(["-ec", script]).current_dir(&self.directory);
        shell.env_remove("PYTHONPATH").env_remove("CLASSPATH");
        output_of(shell.env("JDBC_URL", jdbc_url(&self.database)))
    }

    /// Each package has its own copy of the licence, since it is built from its directory alone.
    fn assert_is_licence(&self, file: &str) {
        self.run(&format!("cmp {file} '{}'", path("LICENSE").display()));
    }

    fn assert_example_ran(&self) {
        let mut admin = self.database.connect();
        assert_eq!(admin.int("SELECT count(*) FROM sent WHERE token > 0"), 1);
        let locks = admin.text("SELECT name, state FROM beehive_locks");
        assert_eq!(locks, "invoice:123|free");
    }
}

fn example(language: &str) -> String {
    first_block("docs/clients.md", language)
}

fn install_python(project: &Project, requirement: &str) {
    project.write("example.py", &example("python"));
    let version = project.run(&format!(
        r#"python3 -m venv venv
           venv/bin/pip install --quiet "{requirement}" >&2
           venv/bin/python example.py
           ls venv/lib/*/site-packages/beehive/py.typed >&2
           venv/bin/python -c 'from importlib.metadata import *; print(version("beehive-client"))'"#
    ));
    assert_eq!(version, VERSION);
    project.assert_is_licence("venv/lib/*/site-packages/beehive_client-*/licenses/LICENSE");
    project.assert_example_ran();
    project.write(
        "readme.py",
        &first_block("clients/python/README.md", "python"),
    );
    let printed = project.run("venv/bin/python readme.py");
    assert_eq!(
        printed,
        "holding invoice:123\nsyncing 42\nreporting on one host"
    );
}

#[test]
fn python_from_its_wheel() {
    let project = Project::new();
    project.build(r#"python3 -m build --no-isolation --outdir "$0" clients/python"#);
    install_python(&project, "$(echo ./*.whl)");
}

#[test]
fn python_from_a_git_url() {
    let project = Project::new();
    // A repository of the files as they are now, committed or not.
    project.build(
        r#"mkdir -p "$0/repository/clients"
           cp -R clients/python "$0/repository/clients"
           cd "$0/repository"
           git init --quiet && git add .
           git -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit -qm Test"#,
    );
    let url = "git+file://$PWD/repository#subdirectory=clients/python";
    install_python(&project, url);
}

#[test]
fn java_from_its_jar_with_its_pom() {
    for page in ["docs/clients.md", "clients/java/README.md"] {
        run_from_the_jar(&first_block(page, "java"));
    }
}

fn run_from_the_jar(example: &str) {
    let project = Project::new();
    project.build(
        r#"cd "$CARGO_TARGET_DIR/maven/beehive-client"; cp *.jar dependency/postgresql-* "$0""#,
    );
    let source = format!(
        r#"import beehive.*;
           import java.sql.*;
           import java.time.*;
           class Example {{
             public static void main(String[] args) throws Exception {{
               var dataSource = new org.postgresql.ds.PGSimpleDataSource();
               dataSource.setUrl(System.getenv("JDBC_URL"));
               {example}
             }}
           }}"#
    );
    project.write("Example.java", &source);
    let pom = project.run(
        r#"java -XX:TieredStopAtLevel=1 -cp '*' Example.java
           jar --extract --file beehive-client-*.jar
           cat META-INF/maven/beehive/beehive-client/pom.xml"#,
    );
    assert!(pom.contains(&format!("<version>{VERSION}</version>")));
    project.assert_is_licence("META-INF/LICENSE");
    project.assert_example_ran();
}
