//! The command connects as psql does.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use beehive_tests::{Database, Port, Process, Replication, Server, output_of};

use super::{assert_exit, beehive, start};
use crate::wait_for_renewal;

#[test]
fn it_reads_the_service_and_password_files_and_verifies_the_servers_certificate() {
    let mut server = Server::builder().set("fsync", "off").start();
    let database = server.create_database("app");
    (server.connect()).run("CREATE ROLE worker LOGIN PASSWORD 'se:cret'");
    database.connect().run("SELECT beehive_grant('worker')");
    let sandbox = server.sandbox();
    output_of(sandbox.command("openssl").args(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1 \
         -keyout data/server.key -out data/server.crt"
            .split(' '),
    ));
    let rules = "host all postgres all trust\nhostssl app worker all scram-sha-256\n";
    sandbox.write("data/pg_hba.conf", rules);
    let (port, root) = (server.port(), server.data_dir().join("server.crt"));
    let service = format!(
        "[locks]\nhost=127.0.0.1\nport={port}\nuser=worker\ndbname=app\n\
         sslmode=verify-full\nsslrootcert={}\n",
        root.display()
    );
    let (services, passwords) = (
        sandbox.write("services", &service),
        sandbox.write("pass", ""),
    );
    fs::set_permissions(&passwords, Permissions::from_mode(0o600)).unwrap();
    server.configure("ssl", "on");
    server.restart();

    let with_password = |password: &str| {
        fs::write(&passwords, format!("*:*:app:worker:{password}\n")).unwrap();
        let mut command = beehive(&database, "run x", "echo ready; read -r _");
        command
            .env("PGSERVICEFILE", &services)
            .env("PGSERVICE", "locks");
        command.env("PGPASSFILE", &passwords);
        command
    };
    assert_exit(
        with_password("wrong"),
        125,
        "password authentication failed",
    );
    let mut run = Process::start(with_password(r"se\:cret"));
    run.expect("ready");
    let holder = "SELECT role, application_name FROM beehive_held_locks";
    assert_eq!(database.connect().text(holder), "worker|beehive");
    run.send("");
    run.exits_with(0);
}

#[test]
fn of_several_hosts_it_finds_the_primary_before_and_after_a_failover() {
    let mut primary = Server::builder().set("fsync", "off").start();
    let database = primary.create_database("app");
    let standby = primary.standby(Replication::Synchronous);
    let (first, second) = (standby.port(), primary.port());
    let arguments = format!("run --dbname postgresql://127.0.0.1:{first},127.0.0.1:{second}/app x");
    let mut run = start(
        &database,
        &arguments,
        "echo $BEEHIVE_TOKEN >&2; echo ready; read -r _",
    );
    let token = run.until("ready")[0].parse().unwrap();

    primary.stop_immediately();
    standby.promote();
    wait_for_renewal(&mut standby.database("app").connect(), token);
    run.send("");
    run.exits_with(0);
}

#[test]
fn it_finds_the_primary_behind_a_pooler_that_knew_it_as_a_standby() {
    let mut primary = Server::builder().set("beehive.failover_quiet", "0").start();
    primary.create_database("app");
    let standby = primary.standby(Replication::Synchronous);
    let pooler = beehive_tests::PgBouncer::start(&standby.database("app"), 2);
    primary.stop_immediately();
    standby.promote();
    start(pooler.database(), "run x", "true").exits_with(0);
}

#[test]
fn a_mistake_ends_the_wait_at_once_with_its_cause() {
    let (database, closed) = (Database::new(), Port::reserve());
    let unreachable = beehive(&database.through(closed.number()), "run x", "true");
    assert_exit(unreachable, 75, "Connection refused");
    let misspelt = beehive(&database, "run --dbname nonesuch x", "true");
    assert_exit(misspelt, 125, "\"nonesuch\" does not exist");
    for (settings, cause) in [
        ("user=nobody", "\"nobody\" does not exist"),
        ("service=nonesuch", "nonesuch"),
        ("sslmode=sometimes", "sometimes"),
        ("port=http", "http"),
        ("sslmode=require", "does not support SSL"),
    ] {
        let arguments = format!("run --no-wait --dbname {settings} x");
        assert_exit(beehive(&database, &arguments, "true"), 125, cause);
    }
    let bare = beehive(&Database::without_extension(""), "run x", "true");
    assert_exit(bare, 125, "CREATE EXTENSION beehive");
    let long = beehive(&database, &format!("run {}", "x".repeat(256)), "true");
    assert_exit(long, 125, "255");
}

#[test]
fn a_servers_refusal_exits_with_75_only_if_it_may_pass() {
    let server = Server::builder().set("fsync", "off").start();
    let database = server.create_database("app");
    server.connect().run(
        "CREATE ROLE barred NOLOGIN; CREATE ROLE crowded LOGIN CONNECTION LIMIT 0;
         CREATE ROLE stranger LOGIN; REVOKE CONNECT ON DATABASE postgres FROM PUBLIC",
    );
    for (role, dbname, code, cause) in [
        ("barred", "app", 125, "not permitted to log in"),
        ("stranger", "postgres", 125, "permission denied"),
        ("crowded", "app", 75, "too many connections"),
    ] {
        let mut command = beehive(&database, &format!("run --dbname {dbname} x"), "true");
        command.env("PGUSER", role);
        assert_exit(command, code, cause);
    }
}

#[test]
fn a_url_works_or_is_refused_and_its_password_is_never_repeated() {
    let database = Database::new();
    let name = database.connect().text("SELECT current_database()");
    let place = format!("127.0.0.1:{}/{name}", database.port());
    for (start, code) in [
        ("postgresql+psycopg://postgres:hunter2@", 0),
        ("postgresql://postgres:hunter2%40@", 0),
        ("jdbc:postgresql://postgres:hunter2@", 125),
        ("postgres:hunter2@", 125),
        ("postgresql://postgres:hunter2%zz@", 125),
        ("postgresql://127.0.0.1:hunter2/a@", 125),
        ("dbname=postgresql://postgres:hunter2@", 125),
        ("dbname=a;Password=hunter2;", 125),
    ] {
        let arguments = format!("run --dbname {start}{place} x");
        let said = super::start(&database, &arguments, "true").exits_with(code);
        assert!(!said.concat().contains("hunter2"), "{said:?}");
    }
    let mut command = beehive(&database, "run x", "true");
    command.env("PGDATABASE", format!("postgresql://a:hunter2@{place}"));
    let said = Process::start(command).exits_with(125);
    assert!(!said.concat().contains("hunter2"), "{said:?}");
}

#[test]
fn a_service_files_connect_timeout_counts() {
    let database = Database::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let services = tempfile::NamedTempFile::new().unwrap();
    let with_timeout = |seconds: &str| {
        let ports = format!(
            "{},{}",
            silent.local_addr().unwrap().port(),
            database.port()
        );
        let service =
            format!("[locks]\nhost=127.0.0.1,127.0.0.1\nport={ports}\nconnect_timeout={seconds}\n");
        fs::write(&services, service).unwrap();
        let mut command = beehive(&database, "run --dbname service=locks x", "echo ran");
        command.env("PGSERVICEFILE", services.path());
        command
    };
    assert_exit(with_timeout("2"), 0, "ran");
    // libpq objects to the value only if it is the one that counts.
    assert_exit(with_timeout("soon"), 125, "connect_timeout");
}
