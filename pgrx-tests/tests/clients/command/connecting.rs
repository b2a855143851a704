//! The command connects as psql does.

use std::fs::{self, Permissions};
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
    assert_exit(with_password("wrong"), 75, "password authentication failed");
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
fn a_mistake_ends_the_wait_at_once_with_its_cause() {
    let (database, closed) = (Database::new(), Port::reserve());
    let unreachable = beehive(&database.through(closed.number()), "run x", "true");
    assert_exit(unreachable, 75, "Connection refused");
    let misspelt = beehive(&database, "run --dbname nonesuch x", "true");
    assert_exit(misspelt, 75, "\"nonesuch\" does not exist");
    let bare = beehive(&Database::without_extension(""), "run x", "true");
    assert_exit(bare, 125, "CREATE EXTENSION beehive");
    let long = beehive(&database, &format!("run {}", "x".repeat(256)), "true");
    assert_exit(long, 125, "255");
}
