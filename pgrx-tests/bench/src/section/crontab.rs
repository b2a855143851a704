//! What a long crontab costs the host that serves it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::{Process, Sandbox, Server, beehive_program};

use crate::cost::percent_of_a_core;
use crate::options::Options;
use crate::report::Bound::Under;
use crate::report::Report;
use crate::series::grouped;

const LINES: u32 = 1000;

pub fn run(options: &Options, report: &mut Report) {
    let (server, sandbox) = (Server::new(), Sandbox::new());
    let database = server.create_database("bench");
    let lines = (0..LINES).map(|it| format!("{} {} 29 2 * true {it}\n", it % 60, it % 24));
    let mut command = database.command(beehive_program());
    command.arg("crontab");
    command.arg(sandbox.write("crontab", &String::from_iter(lines)));
    let (mut observer, start) = (database.connect(), Instant::now());
    let daemon = Process::start(command);
    while observer.int("SELECT count(*) FROM beehive_schedules") < LINES.into() {
        assert!(start.elapsed().as_secs() < 60, "lines are still unclaimed");
        sleep(Duration::from_millis(50));
    }
    let what = |measure| format!("a crontab of {} lines: {measure}", grouped(LINES));
    let seconds = start.elapsed().as_secs_f64();
    report.target(&what("until all are claimed, s"), seconds, Under(2.0));
    let busy = percent_of_a_core(&[daemon.pid()], || sleep(options.long_run));
    report.target(&what("the idle daemon, % of a core"), busy, Under(1.0));
}
