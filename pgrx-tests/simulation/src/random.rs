//! Long runs of steps that are drawn from a seed. A failure prints the seed, and the few steps of the
//! run that it takes to break the promise.
//!
//! The steps cover every mode, requests, heartbeats, jobs, schedules, timeouts, recalls, forcing,
//! cleanup, clock steps, outages of the table, copies of it that lack renewals, crashes that lose
//! unflushed commits, and promotions of synchronous and lagging standbys.
//!
//! `BEEHIVE_SEEDS=n` runs that many seeds in place of the usual number.

use std::collections::BTreeMap;

use beehive_rules::time::SECOND;
use fastrand::Rng;

use super::bugs::{BUGS, Bug, NO_BUG};
use super::history::{self, RUNS};
use super::operations::capacity::RemoveLimits;
use super::operations::holds::LookAgain;
use super::operations::jobs::JobCall;
use super::operations::nodes::Node;
use super::operations::schedules::{Intervention, PROMPT, Schedule};
use super::operations::server::Server;
use super::operations::transactions::Control;
use super::operations::{Operation, Step, pick};
use super::promises::Broken;
use super::world::{GRACE, LONGEST_LEASE, Setup, Standby, Who, World};

const SEEDS: u64 = 600;
const STEPS: usize = 400;

/// Each of these must happen at least [`OFTEN`] times, or the checks would prove little.
const EXPECTED: &[&str] = &[
    "abandoned",
    "cancelled",
    "carried on",
    "ceiling raised",
    "commits lost",
    "failed",
    "conversion to exclusive",
    "conversion to shared",
    "force_unlock",
    "grant",
    "grant after a wait",
    "guard failed",
    "guarded commit",
    "interrupted",
    "job extended",
    "job recorded",
    "loss reported",
    "missed",
    "outage",
    "renewals missing from a copy",
    "path granted",
    "path taken over from above",
    "promotion",
    "recall",
    "recall decided again",
    "rollback to a savepoint",
    "row cleaned up",
    "saved by a heartbeat",
    "shard tried",
    "short pause",
    "skipped",
    "standby waited out",
    "succeeded",
    "triggered",
    "takeover",
    "watermark",
];
const OFTEN: usize = 10;

fn draw_setup(rng: &mut Rng) -> Setup {
    // Two connections of one holder, another thread, another role, and other nodes.
    const CLIENTS: &[(&str, &str, u32)] = &[
        ("a", "", 1),
        ("b", "", 1),
        ("a", "", 1),
        ("c", "", 1),
        ("a", "", 2),
        ("b", "t", 1),
        ("d", "", 1),
    ];
    const LOCKS: &[&str] = &["x", "y", "z"];
    const TREE: &[&str] = &["t", "t/a", "t/a/b", "t/c"];
    Setup {
        locks: pick(
            rng,
            &[
                &LOCKS[..1],
                &LOCKS[..1],
                &LOCKS[..2],
                LOCKS,
                &TREE[..2],
                TREE,
                RUNS,
            ],
        ),
        clients: &CLIENTS[..rng.usize(2..=CLIENTS.len())],
        standby: pick(
            rng,
            &[
                Standby::None,
                Standby::Synchronous,
                Standby::Lagging,
                Standby::Asynchronous,
                Standby::Asynchronous,
            ],
        ),
        synchronous_commit: rng.bool(),
        has_clock_steps: rng.u8(..5) == 0,
    }
}

struct Run {
    seed: u64,
    world: World,
    steps: Vec<Step>,
    happened: Vec<&'static str>,
}

impl Run {
    fn new(seed: u64, bug: &'static Bug) -> (Self, Result<(), Broken>) {
        let mut rng = Rng::with_seed(seed);
        let mut run = Self {
            seed,
            world: World::new(draw_setup(&mut rng), bug),
            steps: Vec::new(),
            happened: Vec::new(),
        };
        let result = (0..STEPS).try_for_each(|_| run.take(Step::draw(&mut rng, &run.world)));
        (run, result)
    }

    fn take(&mut self, step: Step) -> Result<(), Broken> {
        self.world.pass(1);
        let result = step.take(&mut self.world);
        self.happened.append(&mut self.world.happened);
        self.steps.push(step);
        result
    }

    /// Lets all leases run out and every waiter look again, once for each client, since each round
    /// may serve only one.
    fn serve_waiters(&mut self) -> Result<(), Broken> {
        let everyone = 0..self.world.clients.len();
        for _ in 0..=everyone.len() {
            for who in everyone.clone() {
                // Waiters that keep each other's locks alive are in a deadlock, which ends a call.
                let keeper = Some(self.world.clients[who].connection);
                let rows = self.world.table.tuples();
                let is_keeper =
                    (rows.iter()).any(|it| it.entry.is_hold() && it.entry.keeper == keeper);
                if self.world.clients[who].waiting.is_none() || is_keeper {
                    self.take(Step::open(who, Control::Commit))?;
                    self.take(Step::open(who, Node::Vanish))?;
                } else {
                    self.take(Step::open(who, CommitWhileWaiting))?;
                    self.take(Step::open(who, CommitWhileWaiting))?;
                }
            }
            self.take(Step::open(0, RemoveLimits))?;
            self.take(Step::open(0, Server::Wait(2 * LONGEST_LEASE + GRACE)))?;
            (everyone.clone()).try_for_each(|who| self.take(Step::committed(who, LookAgain)))?;
        }
        Ok(())
    }

    /// Lets all leases run out, and has one client finish every scheduled run that is left.
    fn complete_runs(&mut self) -> Result<(), Broken> {
        if self.world.setup.locks != RUNS {
            return Ok(());
        }
        (0..self.world.clients.len())
            .try_for_each(|who| self.take(Step::open(who, Node::Vanish)))?;
        self.take(Step::open(0, Server::Wait(2 * LONGEST_LEASE + GRACE)))?;
        let claim = Schedule::Claim {
            schedule: history::SCHEDULE,
            lease: LONGEST_LEASE,
            timeout: None,
            pacing: PROMPT,
            at: RUNS.last().map(|run| history::moment_of(run)),
        };
        self.take(Step::committed(0, Intervention::Resume))?;
        for _ in 0..=RUNS.len() + 1 {
            // A retry is left to other hosts at first.
            self.take(Step::open(0, Server::Wait(3 * SECOND)))?;
            self.take(Step::committed(0, claim))?;
            (RUNS.iter())
                .try_for_each(|run| self.take(Step::committed(0, JobCall::Finish(run))))?;
        }
        history::check(&self.world, true)
    }

    /// Leaves out every step that the failure does not need.
    fn shrink(&self, mut broken: Broken) -> (Vec<Step>, Broken) {
        let replay = |steps: &[Step]| {
            let mut world = World::new(self.world.setup, self.world.bug);
            steps.iter().try_for_each(|step| {
                world.pass(1);
                step.take(&mut world)
            })
        };
        let mut steps = self.steps.clone();
        for length in [64, 16, 4, 2, 1, 2, 1] {
            for start in (0..steps.len()).rev() {
                let fewer = [&steps[..start], steps.get(start + length..).unwrap_or(&[])].concat();
                if let Err(same) = replay(&fewer)
                    && same.promise == broken.promise
                {
                    steps = fewer;
                    broken = same;
                }
            }
        }
        (steps, broken)
    }

    fn fail(&self, broken: Broken) -> ! {
        let (steps, Broken { promise, detail }) = self.shrink(broken);
        let steps = String::from_iter(steps.iter().map(|step| format!("{step:?}\n")));
        let seed = self.seed;
        let setup = self.world.setup;
        panic!("seed {seed} breaks {promise:?} in {setup:?}, by\n{steps}{detail}");
    }
}

/// A procedure commits before it sleeps, and keeps its place in the queue.
#[derive(Debug)]
struct CommitWhileWaiting;

impl Operation for CommitWhileWaiting {
    fn apply(&self, world: &mut World, who: Who) {
        Control::Commit.apply(world, who);
    }

    fn continues_wait(&self) -> bool {
        true
    }
}

fn seeds() -> u64 {
    std::env::var("BEEHIVE_SEEDS").map_or(SEEDS, |count| count.parse().expect("a number of seeds"))
}

#[test]
fn every_promise_is_kept_and_every_waiter_is_served() {
    let mut counts = BTreeMap::<_, usize>::new();
    for seed in 0..seeds() {
        let (mut run, result) = Run::new(seed, &NO_BUG);
        for event in &run.happened {
            *counts.entry(*event).or_default() += 1;
        }
        if let Err(broken) = result
            .and_then(|()| run.serve_waiters())
            .and_then(|()| run.complete_runs())
        {
            run.fail(broken);
        }
        let waiters = &run.world.waiters;
        assert!(waiters.is_empty(), "seed {seed} starves {waiters:#?}");
    }
    println!("{counts:#?}");
    for event in EXPECTED {
        assert!(counts.get(event) >= Some(&OFTEN), "too few of {event:?}");
    }
}

#[test]
fn every_planted_bug_is_found() {
    for bug in BUGS {
        let found = (0..10 * SEEDS).find_map(|seed| Some((seed, Run::new(seed, bug).1.err()?)));
        let (seed, broken) = found.unwrap_or_else(|| panic!("not found: {}", bug.name));
        println!(
            "seed {seed} finds by {:?} that {}",
            broken.promise, bug.name
        );
        assert!(
            bug.breaks.contains(&broken.promise),
            "{}: {broken:?}",
            bug.name
        );
    }
}
