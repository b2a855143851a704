//! An operations crontab on three hosts, through a crash, an edit and a rolling restart. The server's
//! clock is stepped from minute to minute, and a SIGHUP makes a host ask again.

use std::fs;

use beehive_tests::{
    FakeClock, Process, Sandbox, Server, Signal, beehive_program, output_of, signal,
};

use super::{crontab, stop};

const CRONTAB: &str = r#"# m h dom mon dow command
SHELL=/bin/bash
PATH=DIRECTORY:/usr/bin:/bin
MAILTO=""

* * * * *	heartbeat >/dev/null 2>&1
*/2 * * * *	cd /tmp && sync-mirror --token abc
1-59/2 * * * *	rotate "logs-$(date +\%F)"; exit 1
@reboot	echo up
2 3 * * *	backup%yes%
4 3 * * *	vacuum
0 0 1 1 *	archive
"#;
const PROGRAMS: [&str; 7] = [
    "heartbeat",
    "sync-mirror",
    "rotate",
    "backup",
    "vacuum",
    "archive",
    "report",
];
const PROGRAM: &str = r#"#!/bin/sh
echo "${0##*/} $(echo "$BEEHIVE_SCHEDULED_AT" | cut -c12-16)" >>"${0%/*}/ran"
"#;

#[test]
fn every_line_runs_once_at_each_of_its_times() {
    let (clock, shared) = (FakeClock::new(), Sandbox::new());
    let server = Server::builder()
        .set("fsync", "off")
        .set("timezone", "UTC")
        .clock(&clock)
        .start();
    let database = server.create_database("app");
    let mut admin = database.connect();
    for program in PROGRAMS {
        output_of(
            database
                .command("chmod")
                .arg("+x")
                .arg(shared.write(program, PROGRAM)),
        );
    }
    let first = CRONTAB.replace("DIRECTORY", &shared.dir().to_string_lossy());
    let edited = first.replace(
        "4 3 * * *\tvacuum\n0 0 1 1 *\tarchive",
        "4 3 * * *\treport\n5 3 * * *\tvacuum",
    );
    let disks = [(); 3].map(|()| Sandbox::new());
    let start = |host: usize, text: &str| {
        let mut host = Process::start(crontab(&database, "", &disks[host].write("crontab", text)));
        host.mentions(": up");
        host
    };
    let step_to = |minute: i64| {
        let now = database
            .connect()
            .int("SELECT extract(epoch FROM now())::bigint");
        clock.step((3 * 3600 + minute * 60 + 1 - now).rem_euclid(86_400));
    };
    let await_runs = |count: usize| {
        database.connect().wait_until(&format!(
            "SELECT count(*) >= {count} FROM beehive_job_runs WHERE state IN ('succeeded', 'failed')"
        ));
    };
    let pass = |minute: i64, hosts: &[&Process], runs_by_then: usize| {
        step_to(minute);
        for host in hosts {
            signal(host.pid(), Signal::SIGHUP);
        }
        await_runs(runs_by_then);
    };

    step_to(1);
    let [a, b, c] = [0, 1, 2].map(|host| start(host, &first));
    await_runs(2);
    pass(2, &[&a, &b, &c], 5);
    drop(a);
    pass(3, &[&b, &c], 7);
    stop(b);
    let b = start(1, &edited);
    admin.wait_until("SELECT count(*) = 7 FROM beehive_schedules");
    pass(4, &[&b, &c], 10);
    disks[2].write("crontab", &edited);
    admin.wait_until("SELECT count(*) = 6 FROM beehive_schedules");
    stop(c);
    let (a, c) = (start(0, &edited), start(2, &edited));
    pass(5, &[&a, &b, &c], 13);
    for host in [a, b, c] {
        stop(host);
    }

    let ran = fs::read_to_string(shared.dir().join("ran")).unwrap();
    let mut ran = Vec::from_iter(ran.lines());
    ran.sort_unstable();
    assert_eq!(
        ran.join(", "),
        "backup 03:02, heartbeat 03:01, heartbeat 03:02, heartbeat 03:03, heartbeat 03:04, heartbeat 03:05, \
         report 03:04, rotate 03:01, rotate 03:03, rotate 03:05, sync-mirror 03:02, sync-mirror 03:04, vacuum 03:05"
    );
    assert_eq!(admin.int("SELECT count(*) FROM beehive_job_runs"), 13);
    let shown = output_of(database.command(beehive_program()).arg("jobs"));
    assert_eq!(shown.lines().count(), 7, "{shown}");
    for row in shown.lines().skip(1) {
        let end = if row.starts_with("rotate-") {
            "failed"
        } else {
            "succeeded"
        };
        assert!(row.contains("idle") && row.contains(end), "{shown}");
    }
}
