//! Nothing that the command started outlives the hold.

use std::os::unix::process::CommandExt;
use std::path::Path;

use beehive_tests::{Conn, Database, Process, Signal, eventually, signal};
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use super::{beehive, start};
use crate::relay::Relay;
use crate::{LEASE, assert_nothing_left, wait_for_renewal};

/// Starts processes that ignore SIGTERM: a child, one in a session of its own, and a daemon whose
/// parent has ended. Each prints its id. One more says when it gets SIGTERM.
const FAMILY: &str = r#"
    setsid sh -c 'trap "echo terminated; exit" TERM; echo member $$; sleep 100 & wait' &
    trap '' TERM
    stubborn='echo member $$; exec sleep 100'
    sh -c "$stubborn" &
    setsid sh -c "$stubborn" &
    (setsid sh -c "$stubborn" &)
    echo member $$
    echo warden $PPID
    read -r code
    exit "$code""#;

struct Family {
    run: Process,
    members: [String; 5],
    admin: Conn,
}

impl Family {
    fn start(database: &Database, reached_as: &Database) -> Self {
        let arguments = format!("run --lease {}s x", LEASE.as_secs() * 2);
        let mut command = beehive(reached_as, &arguments, FAMILY);
        command.process_group(0);
        let mut run = Process::start(command);
        Self {
            members: [(); 5].map(|()| run.expect("member")),
            run,
            admin: database.connect(),
        }
    }

    fn any_is_alive(&self) -> bool {
        (self.members.iter()).any(|pid| Path::new("/proc").join(pid).exists())
    }

    /// Waits for the members to go, which they must while nobody else can get the lock.
    #[track_caller]
    fn ends_within_the_lease(&mut self) {
        let expiry = self.admin.text("SELECT expires_at FROM beehive_held_locks");
        eventually("the family has gone", || !self.any_is_alive());
        assert!((self.admin).is(&format!("SELECT clock_timestamp() < '{expiry}'")));
    }
}

#[test]
fn a_forced_unlock_ends_the_whole_family_with_term_and_then_kill() {
    let database = Database::new();
    let mut family = Family::start(&database, &database);
    family.admin.run("SELECT beehive_force_unlock('x')");
    family.run.expect("terminated");
    let cause = family.run.expect("beehive: stopped the command:");
    assert!(cause.starts_with("lost the lock"), "{cause}");
    assert!(!family.any_is_alive());
    family.run.exits_with(69);
}

#[test]
fn the_family_is_gone_before_the_lease_ends_when_the_server_hangs() {
    let database = Database::new();
    let relay = Relay::to(&database);
    let mut family = Family::start(&database, &relay.database);
    relay.hang();
    family.ends_within_the_lease();
    let cause = family.run.expect("beehive: stopped the command:");
    assert!(cause.starts_with("could not renew"), "{cause}");
    family.run.exits_with(69);
}

#[test]
fn the_family_is_gone_before_the_lease_ends_when_beehive_is_killed() {
    let database = Database::new();
    let mut family = Family::start(&database, &database);
    signal(family.run.pid(), Signal::SIGKILL);
    family.run.expect("terminated");
    family.ends_within_the_lease();
}

#[test]
fn the_family_is_gone_before_the_lease_ends_when_beehives_process_group_is_killed() {
    let database = Database::new();
    let mut family = Family::start(&database, &database);
    let warden = Pid::from_raw(family.run.expect("warden").parse().unwrap());
    eventually("the warden has left the group", || {
        nix::unistd::getpgid(Some(warden)) == Ok(warden)
    });
    killpg(Pid::from_raw(family.run.pid()), Signal::SIGKILL).unwrap();
    family.ends_within_the_lease();
}

#[test]
fn beehive_ends_the_family_itself_when_the_warden_is_killed() {
    let database = Database::new();
    let mut family = Family::start(&database, &database);
    signal(
        family.run.expect("warden").parse().unwrap(),
        Signal::SIGKILL,
    );
    family.run.expect("beehive: stopped the command:");
    assert!(!family.any_is_alive());
    family.run.exits_with(69);
    assert_nothing_left(&mut family.admin);
}

#[test]
fn beehive_ends_the_family_itself_when_the_warden_is_frozen_and_takes_no_more_orders() {
    let database = Database::new();
    let mut run = start(
        &database,
        "run --lease 5s x",
        "trap '' USR1; echo ids $PPID $$; read -r _",
    );
    let ids = run.expect("ids");
    let (warden, program) = ids.split_once(' ').unwrap();
    signal(warden.parse().unwrap(), Signal::SIGSTOP);
    // Each signal is an order, and some hundreds fill the warden's socket.
    eventually("the program has gone", || {
        for _ in 0..100 {
            signal(run.pid(), Signal::SIGUSR1);
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        !Path::new("/proc").join(program).exists()
    });
    run.exits_with(69);
    assert!(!Path::new("/proc").join(warden).exists());
    assert_nothing_left(&mut database.connect());
}

#[test]
fn what_outlives_the_command_is_ended_before_the_lock_is_released() {
    let database = Database::new();
    let mut family = Family::start(&database, &database);
    family.run.send("5");
    (family.admin).wait_until("SELECT state = 'free' FROM beehive_locks");
    assert!(!family.any_is_alive());
    family.run.expect("terminated");
    (family.run).expect("beehive: stopped the processes that the command left running");
    family.run.exits_with(5);
}

#[test]
fn a_command_whose_output_nobody_reads_keeps_its_lock() {
    let database = Database::new();
    let mut admin = database.connect();
    let (_unread, writer) = std::io::pipe().unwrap();
    let mut command = beehive(&database, "run --lease 10s x", "exec yes >&2");
    let mut child = command.stderr(writer).spawn().unwrap();
    admin.wait_until("SELECT EXISTS (SELECT FROM beehive_held_locks)");
    let token = admin.int("SELECT token FROM beehive_held_locks");
    wait_for_renewal(&mut admin, token);
    signal(child.id().cast_signed(), Signal::SIGTERM);
    assert_eq!(child.wait().unwrap().code(), Some(143));
    start(&database, "run --no-wait x", "true").exits_with(0);
}
