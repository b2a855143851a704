//! The provider for ShedLock, under ShedLock's own tests and under Spring Boot.

use std::fs;
use std::process::Command;

use beehive_tests::{Database, Process, Signal, code_blocks, output_of, signal};
use tempfile::TempDir;

use super::{jdbc_url, path, with_clients};

const JAVA: &str = "exec java -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

/// A script in which Java finds the provider's jar, ShedLock and Spring Boot.
fn with_shedlock(database: &Database, script: &str) -> Command {
    let script = format!("export CLASSPATH=$SHEDLOCK_CLASSPATH; {script}");
    with_clients(database, &["sh", "-ec", &script])
}

/// The first block of Java in a page's section on ShedLock.
fn bean(page: &str) -> String {
    let page = fs::read_to_string(path(page)).expect("the page");
    let (_, section) = page.split_once("\n## ShedLock\n").expect("the section");
    code_blocks(section, "java")[0].to_owned()
}

#[test]
fn the_java_provider_passes_shedlocks_own_tests() {
    let launch = format!(
        "{JAVA} org.junit.platform.console.ConsoleLauncher execute --disable-ansi-colors \
         --select-class=beehive.shedlock.BeehiveLockProviderTest"
    );
    let report = output_of(&mut with_shedlock(&Database::new(), &launch));
    for inherited in ["fuzzTestShouldPass", "shouldBeAbleToExtendLock"] {
        assert!(report.contains(inherited), "{report}");
    }
}

#[test]
fn java_replicas_under_spring_boot_run_a_method_once_and_outlive_one_that_is_killed() {
    let code = bean("docs/frameworks.md");
    assert_eq!(code, bean("clients/java/README.md"));
    let (database, project) = (Database::new(), TempDir::new().expect("a directory"));
    let source = include_str!("Replica.java").replace("// The manual's code.", &code);
    fs::write(project.path().join("Replica.java"), source).expect("write");
    let compile = r#"javac -J-XX:TieredStopAtLevel=1 -proc:none "$0/Replica.java""#;
    output_of(with_shedlock(&database, compile).arg(project.path()));

    let mut admin = database.connect();
    admin.run("CREATE TABLE runs (pid bigint, hangs boolean, locked_at timestamptz)");
    admin.run("CREATE TABLE hang ()");
    let mut replicas = [(); 3].map(|()| {
        let start = format!(r#"cd "$0"; {JAVA} -cp "$CLASSPATH:." Replica"#);
        let mut replica = with_shedlock(&database, &start);
        replica.arg(project.path());
        replica.env("SPRING_DATASOURCE_URL", jdbc_url(&database));
        replica.env("SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE", "1");
        Process::start(replica)
    });
    for replica in &mut replicas {
        replica.expect("ready");
    }
    let before = admin.int("SELECT count(*) FROM runs");
    admin.wait_until(&format!("SELECT count(*) >= {before} + 2 FROM runs"));
    admin.run("INSERT INTO hang DEFAULT VALUES");
    admin.wait_until("SELECT bool_or(hangs) FROM runs");
    let hung = admin.int("SELECT pid FROM runs WHERE hangs");
    assert!(signal(hung.try_into().expect("a pid"), Signal::SIGKILL));
    admin.wait_until(
        "SELECT count(*) >= 2 FROM runs WHERE locked_at > (SELECT locked_at FROM runs WHERE hangs)",
    );

    // Each run had the lock, and kept it for the annotation's least time, or its most if it hung.
    let wrong = admin.rows(
        "SELECT pid, locked_at, kept
         FROM (SELECT *, lead(locked_at) OVER (ORDER BY locked_at) - locked_at AS kept FROM runs) runs
         WHERE locked_at IS NULL OR kept < CASE WHEN hangs THEN interval '4.99 s' ELSE '490 ms' END",
    );
    assert_eq!(wrong, [""; 0]);
    let history = "SELECT outcome FROM beehive_history WHERE name = 'report' AND node LIKE";
    assert!((admin.rows(&format!("{history} '%:{hung}:%'"))).contains(&"takeover".into()));
}
