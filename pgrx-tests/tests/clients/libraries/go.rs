//! The Go library's own tests, and programs outside the checkout that follow its README and the manual.

use std::fs;
use std::process::Command;

use beehive_tests::{ClientKind, Database, Process, Signal, output_of, signal};
use tempfile::TempDir;

use super::{first_block, with_clients};
use crate::relay::Relay;

const README: &str = "clients/go/README.md";

const FROM_A_COPY: &str = r#"export WHERE="$0/repository/clients/go""#;

/// Git leads this address to the directory, and may use no network. The cache of modules is its own.
const FROM_GIT: &str = r#"cd "$0/repository"
    git init --quiet && git add .
    git -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit -qm Test
    export WHERE="127.0.0.1/beehive.git/clients/go@$(git rev-parse HEAD)"
    export GIT_CONFIG_GLOBAL="$0/gitconfig" GOPRIVATE=127.0.0.1 GOFLAGS=-modcacherw
    git config --global "url.file://$PWD.insteadOf" https://127.0.0.1/beehive
    git config --global protocol.allow never && git config --global protocol.file.allow always
    export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOMODCACHE="$0/modules""#;

/// A program that is built as the README says.
struct Program(TempDir);

impl Program {
    fn build(database: &Database, origin: &str, source: &str) -> Self {
        let directory = TempDir::new().expect("a directory");
        fs::write(directory.path().join("main.go"), source).expect("write");
        let install = first_block(README, "sh");
        let script = format!(
            r#"mkdir -p "$0/repository/clients" "$0/app"
               cp -R clients/go "$0/repository/clients"
               {origin}
               cd "$0/app" && mv ../main.go . && go mod init app
               {install}
               go build -trimpath -o ../program"#
        );
        output_of(with_clients(database, &["sh", "-ec", &script]).arg(directory.path()));
        Self(directory)
    }

    fn command(&self, database: &Database) -> Command {
        database.command(self.0.path().join("program"))
    }
}

/// A program around a block of the manual.
fn around(imports: &[&str], page: &str) -> String {
    format!(
        r#"package main
           import ("beehive"; "context"; "{}")
           func main() {{
               if err := run(context.Background()); err != nil {{ panic(err) }}
           }}
           func run(ctx context.Context) error {{
               hive, err := beehive.New("")
               if err != nil {{ return err }}
               {}
           }}
        "#,
        imports.join(r#""; ""#),
        first_block(page, "go")
    )
}

#[test]
fn own_tests() {
    let test = ["go", "test", "-C", "clients/go", "-race", "-count=1"];
    let options = ["-parallel=16", "-timeout=3m", "./..."];
    output_of(with_clients(&Database::new(), &test).args(options));
}

#[test]
fn the_readme_works_from_a_git_url_and_brings_no_gocron() {
    let database = Database::new();
    let program = Program::build(&database, FROM_GIT, &first_block(README, "go"));
    output_of(&mut program.command(&database));
    let locks = "SELECT name, state FROM beehive_locks";
    assert_eq!(database.connect().text(locks), "invoice:123|free");
    let needs = fs::read_to_string(program.0.path().join("app/go.mod")).expect("go.mod");
    assert!(
        needs.contains("pgx") && !needs.contains("gocron"),
        "{needs}"
    );
}

#[test]
fn the_manual_writes_under_a_guard() {
    let database = Database::new();
    let mut admin = database.connect();
    admin.run("CREATE TABLE sent (token bigint)");
    let imports = ["time", "github.com/jackc/pgx/v5"];
    let source = around(&imports, "docs/clients.md")
        + r#"var db, _ = pgx.Connect(context.Background(), "")"#;
    output_of(&mut Program::build(&database, FROM_A_COPY, &source).command(&database));
    assert_eq!(admin.int("SELECT count(*) FROM sent WHERE token > 0"), 1);
}

#[test]
fn gocron_runs_each_tick_once_on_three_replicas_while_one_is_killed() {
    let database = Database::new();
    let mut admin = database.connect();
    admin.run("CREATE TABLE ran (pid integer)");
    let imports = [
        "os",
        "beehive/beehivegocron",
        "github.com/go-co-op/gocron/v2",
        "github.com/jackc/pgx/v5",
    ];
    // The lease of a replica that is killed in a run would hold the next ticks up.
    let source = around(&imports, "docs/frameworks.md")
        .replace("NewLocker(hive", "NewLocker(hive, beehive.Lease(4e9)")
        + r#"var db, _ = pgx.Connect(context.Background(), "")
             func report(ctx context.Context) error {
                 _, err := db.Exec(ctx, "INSERT INTO ran VALUES ($1)", os.Getpid())
                 return err
             }"#;
    let program = Program::build(&database, FROM_A_COPY, &source);
    let replicas = [(); 3].map(|()| Process::start(program.command(&database)));

    admin.wait_until("SELECT count(*) >= 2 FROM ran");
    let pid = admin.text("SELECT min(pid) FROM ran");
    let killed = replicas.iter().find(|it| it.pid().to_string() == pid);
    assert!(signal(killed.expect("a replica").pid(), Signal::SIGKILL));
    let before = admin.int("SELECT count(*) FROM ran");
    admin.wait_until(&format!("SELECT count(*) >= {before} + 3 FROM ran"));

    admin.run("SELECT beehive_job_pause('report')");
    admin.wait_until("SELECT bool_or(state = 'skipped') FROM beehive_job_runs");
    admin.wait_until("SELECT state = 'paused' FROM beehive_schedules WHERE job = 'report'");
    admin.wait_until("SELECT NOT bool_or(state = 'running') FROM beehive_job_runs");
    let ticks = |states| format!("SELECT count(*) FROM beehive_job_runs WHERE state IN ({states})");
    let least = admin.int(&ticks("'succeeded'"));
    let most = admin.int(&ticks("'succeeded', 'abandoned'"));
    let runs = admin.int("SELECT count(*) FROM ran");
    assert!(
        (least..=most).contains(&runs),
        "{runs} runs of {most} ticks"
    );
}

#[test]
fn a_tick_whose_claim_loses_its_reply_is_still_run() {
    let database = Database::new();
    let relay = Relay::to(&database);
    let mut driver = ClientKind::Go.driver(&relay.database);
    let at = (database.connect()).int("SELECT extract(epoch FROM now())::bigint * 1000 - 2000");
    relay.lose_replies("beehive_job_claim", 1);
    driver.send(&format!("once 1 report {at} 30000 ok"));
    assert_eq!(driver.expect("once 1"), "true");
    assert_eq!(relay.lost_replies(), 1);
}
