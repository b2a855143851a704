//! Every order of a few steps, up to a depth, in small configurations.
//!
//! `cargo test` explores them to a small depth, and `make model` to a greater one. The search is
//! written out here because the model checkers among the crates send states between threads, and
//! the rules' rows share their text through `Rc`.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use beehive_rules::Mode::{self, Exclusive, Semaphore, Shared};
use beehive_rules::leases::terms::IfHeld;
use beehive_rules::time::{Micros, SECOND};

use super::bugs::{BUGS, Bug, NO_BUG};
use super::history::{OTHER_SCHEDULE, RUNS, SCHEDULE};
use super::operations::Step;
use super::operations::admin::{Admin, RETENTION};
use super::operations::capacity::Capacity;
use super::operations::groups::{Balance, Followed};
use super::operations::holds::{Ask, Call, LookAgain};
use super::operations::jobs::JobCall;
use super::operations::nodes::Node;
use super::operations::paths::PathCall;
use super::operations::schedules::{Intervention, PROMPT, Schedule};
use super::operations::server::Server;
use super::operations::transactions::Control;
use super::promises::{self, Broken};
use super::replica::{Link, POLICY};
use super::world::{GRACE, LONGEST_LEASE, Name, Setup, Standby, World};

const LOCK: Name = "x";
/// A lease whose renewals may skip their flush.
const SHORT: Micros = 2 * SECOND;

const TWO_NODES: Setup = Setup {
    locks: &[LOCK],
    clients: &[("a", "", 1), ("b", "", 1)],
    standby: Standby::None,
    synchronous_commit: false,
    has_clock_steps: false,
};

struct Configuration {
    name: &'static str,
    setup: Setup,
    /// Any of these may come next, in any state.
    steps: Vec<Step>,
    /// How many steps deep `cargo test` and `make model` go.
    quick_depth: usize,
    full_depth: usize,
}

const CONFIGURATIONS: &[fn() -> Configuration] = &[
    crashes,
    schedules,
    interventions,
    copies,
    failover,
    ceilings,
    carrying_on,
    heartbeats,
    recalls,
    queue,
    guards,
    jobs,
    paths,
    capacity,
    groups,
];

fn ask(mode: Mode, lease: Micros) -> Ask {
    Ask::new(LOCK, mode, lease)
}

fn wait(time: Micros) -> Step {
    Step::open(0, Server::Wait(time))
}

fn crash(lost: usize, down: Micros) -> Step {
    let idle = 0;
    Step::open(0, Server::Crash { lost, down, idle })
}

fn crashes() -> Configuration {
    Configuration {
        name: "renewals and heartbeats under crashes and outages",
        setup: TWO_NODES,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(0, Call::Try(ask(Exclusive, LONGEST_LEASE))),
            Step::committed(0, Call::Unlock(LOCK)),
            Step::committed(0, Node::Heartbeat),
            Step::committed(1, Call::Try(ask(Exclusive, SHORT))),
            wait(SECOND),
            wait(GRACE - SECOND),
            crash(1, 0),
            crash(usize::MAX, 0),
            crash(usize::MAX, GRACE),
            Step::open(0, Server::Outage(SHORT)),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn copies() -> Configuration {
    Configuration {
        name: "renewals in place, and copies of the table that lack them",
        setup: TWO_NODES,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(0, Call::Try(ask(Exclusive, LONGEST_LEASE))),
            Step::committed(0, Node::Heartbeat),
            Step::committed(1, Call::Try(ask(Exclusive, SHORT))),
            wait(SECOND),
            wait(GRACE / 2),
            wait(GRACE),
            Step::open(0, Server::SwapInCopy),
        ],
        quick_depth: 6,
        full_depth: 8,
    }
}

fn failover() -> Configuration {
    let kept = Ask {
        keep_alive: true,
        ..ask(Exclusive, SHORT)
    };
    let promote = |lost| Step::open(0, Server::Promote { lost, down: 0 });
    Configuration {
        name: "keep_alive holds and the promotion of a lagging standby",
        setup: Setup {
            standby: Standby::Lagging,
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, Call::Try(kept)),
            Step::committed(0, Call::Renew(LOCK, None)),
            Step::committed(0, Node::Heartbeat),
            Step::committed(0, Node::Vanish),
            Step::committed(1, Call::Try(ask(Exclusive, LONGEST_LEASE))),
            Step::committed(1, Call::Unlock(LOCK)),
            wait(SHORT),
            wait(LONGEST_LEASE),
            promote(1),
            promote(2),
            crash(0, 0),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

const ASYNCHRONOUS: Setup = Setup {
    standby: Standby::Asynchronous,
    ..TWO_NODES
};
const PROMOTE: Server = Server::Promote { lost: 0, down: 0 };

fn ceilings() -> Configuration {
    Configuration {
        name: "lost raises of the ceiling, and promotions in a row, with no setting",
        setup: ASYNCHRONOUS,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(0, Call::Try(ask(Exclusive, POLICY.default_lease))),
            Step::committed(0, Call::Try(ask(Exclusive, GRACE))),
            Step::committed(0, Call::Try(ask(Exclusive, LONGEST_LEASE))),
            Step::open(0, Server::Connect(Link::Streaming)),
            Step::open(0, Server::Connect(Link::Stalled)),
            Step::open(0, Server::Connect(Link::Cut)),
            wait(SHORT),
            wait(2 * GRACE),
            crash(usize::MAX, 0),
            Step::open(0, PROMOTE),
        ],
        quick_depth: 6,
        full_depth: 7,
    }
}

fn carrying_on() -> Configuration {
    Configuration {
        name: "holders that carry on after lost renewals, shortenings and takeovers",
        setup: ASYNCHRONOUS,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(0, Call::Try(ask(Exclusive, LONGEST_LEASE))),
            Step::committed(0, Call::Renew(LOCK, None)),
            Step::committed(0, Node::Heartbeat),
            Step::committed(1, Call::Try(ask(Exclusive, SHORT))),
            Step::open(0, Server::Connect(Link::Streaming)),
            wait(POLICY.shortest_pause),
            wait(LONGEST_LEASE - SECOND),
            Step::open(0, PROMOTE),
        ],
        quick_depth: 6,
        full_depth: 8,
    }
}

fn heartbeats() -> Configuration {
    Configuration {
        name: "takeovers and heartbeats in open transactions",
        setup: TWO_NODES,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::open(0, Node::Heartbeat),
            Step::open(0, Node::HeartbeatDuringTry(1, ask(Exclusive, SHORT))),
            Step::open(0, Call::Release(LOCK)),
            Step::open(0, Control::Commit),
            Step::open(0, Control::Rollback),
            Step::open(1, Call::Try(ask(Exclusive, SHORT))),
            Step::open(1, Admin::CleanUp(LOCK)),
            Step::open(1, Control::Commit),
            Step::open(1, Control::Rollback),
            wait(SHORT),
            wait(SHORT + RETENTION),
        ],
        quick_depth: 6,
        full_depth: 9,
    }
}

fn recalls() -> Configuration {
    let timed = JobCall::Start {
        lock: LOCK,
        is_permanent: false,
        retention: SHORT,
        lease: Some(SHORT),
        timeout: Some(SECOND),
    };
    Configuration {
        name: "recalls and timeouts, under heartbeats and crashes",
        setup: TWO_NODES,
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(0, timed),
            Step::open(0, Node::Heartbeat),
            Step::open(0, Node::HeartbeatDuringRecall(1, LOCK)),
            Step::committed(0, Call::Release(LOCK)),
            Step::open(0, Control::Commit),
            Step::open(1, Admin::Recall(LOCK, None)),
            Step::committed(1, Call::Try(ask(Exclusive, SHORT))),
            Step::open(1, Control::Rollback),
            wait(SHORT),
            crash(usize::MAX, 0),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn groups() -> Configuration {
    let followed = |call| Step::open(0, Followed(LOCK, std::rc::Rc::new(call)));
    Configuration {
        name: "two members of a group, and a follower of one shard",
        setup: Setup {
            locks: &["group", LOCK, "y"],
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, Balance(SHORT)),
            Step::committed(0, Node::Heartbeat),
            followed(Call::Renew(LOCK, None)),
            followed(Call::Release(LOCK)),
            Step::open(1, Balance(SHORT)),
            Step::open(1, Control::Commit),
            Step::open(1, Control::Rollback),
            wait(SHORT),
            wait(11 * SHORT),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn queue() -> Configuration {
    Configuration {
        name: "three nodes in the queue, in every mode",
        setup: Setup {
            clients: &[("a", "", 1), ("b", "", 1), ("c", "", 1)],
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, Call::Acquire(ask(Exclusive, SHORT))),
            Step::committed(0, LookAgain),
            Step::committed(0, Call::Try(ask(Semaphore(2), SHORT))),
            Step::committed(0, Call::Unlock(LOCK)),
            Step::committed(1, Call::Request(ask(Semaphore(2), SHORT))),
            Step::committed(1, Call::TakeUp(LOCK)),
            Step::committed(1, Call::Try(ask(Shared, SHORT))),
            Step::committed(1, Call::Unlock(LOCK)),
            Step::open(2, Call::Try(ask(Semaphore(2), SHORT))),
            Step::open(2, Control::Commit),
            Step::open(2, Control::Rollback),
            wait(SHORT),
        ],
        quick_depth: 5,
        full_depth: 9,
    }
}

fn guards() -> Configuration {
    let again = |if_held| Ask {
        if_held,
        ..ask(Exclusive, SECOND)
    };
    Configuration {
        name: "guards, savepoints and forcing, with two connections of one holder",
        setup: Setup {
            clients: &[("a", "", 1), ("a", "", 1), ("b", "", 1)],
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, Call::Try(ask(Exclusive, SHORT))),
            Step::open(0, Control::Guard(LOCK)),
            Step::open(0, Control::Savepoint),
            Step::open(0, Call::Unlock(LOCK)),
            Step::open(0, Control::RollbackToSavepoint),
            Step::open(0, Control::Commit),
            Step::open(1, Call::Try(again(IfHeld::Reenter))),
            Step::open(1, Call::Try(again(IfHeld::Replace))),
            Step::open(1, Control::Commit),
            Step::committed(2, Call::Try(ask(Exclusive, SHORT))),
            Step::committed(2, Admin::ForceUnlock(LOCK, None)),
            wait(SHORT),
        ],
        quick_depth: 5,
        full_depth: 9,
    }
}

fn jobs() -> Configuration {
    let start = |lease| JobCall::Start {
        lock: LOCK,
        is_permanent: true,
        retention: 2 * SHORT,
        lease,
        timeout: None,
    };
    let promote = Server::Promote {
        lost: usize::MAX,
        down: 0,
    };
    Configuration {
        name: "jobs and leaving nodes, with a synchronous standby",
        setup: Setup {
            standby: Standby::Synchronous,
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, start(Some(SHORT))),
            Step::committed(0, Call::Renew(LOCK, None)),
            Step::open(0, JobCall::Finish(LOCK)),
            Step::open(0, Node::Leave),
            Step::open(0, Control::Commit),
            Step::committed(0, Call::Request(ask(Exclusive, SHORT))),
            Step::committed(1, start(None)),
            Step::committed(1, JobCall::Finish(LOCK)),
            Step::committed(1, Admin::CleanUp(LOCK)),
            wait(SHORT),
            Step::open(0, promote),
        ],
        quick_depth: 5,
        full_depth: 10,
    }
}

fn paths() -> Configuration {
    Configuration {
        name: "a path, its parent as a path, and its root as a plain lock",
        setup: Setup {
            locks: &["t", "t/a", "t/a/b"],
            clients: &[("a", "", 1), ("b", "", 1), ("c", "", 1)],
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, PathCall::Try("t/a/b", SHORT)),
            Step::committed(0, PathCall::Request("t/a/b", SHORT)),
            Step::committed(0, Node::Heartbeat),
            Step::committed(0, Call::Unlock("t/a/b")),
            Step::open(1, PathCall::Try("t/a", SHORT)),
            Step::open(1, PathCall::Try("t/a/b", SHORT)),
            Step::open(1, Admin::ForceUnlock("t/a/b", None)),
            Step::open(1, Control::Commit),
            Step::open(1, Control::Rollback),
            Step::committed(2, Call::Try(Ask::new("t", Exclusive, SHORT))),
            wait(SHORT),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn capacity() -> Configuration {
    Configuration {
        name: "a changing limit, weights and conversions",
        setup: Setup {
            clients: &[("a", "", 1), ("b", "", 1), ("c", "", 1)],
            ..TWO_NODES
        },
        steps: vec![
            Step::committed(0, Call::Try(ask(Mode::shared(None, 2), SHORT))),
            Step::committed(0, Capacity::ToExclusive(LOCK)),
            Step::committed(0, Capacity::ToShared(LOCK)),
            Step::open(1, Call::Try(ask(Semaphore(3), SHORT))),
            Step::open(1, Capacity::ToExclusive(LOCK)),
            Step::open(1, Control::Commit),
            Step::open(1, Control::Rollback),
            Step::committed(2, Capacity::SetLimit(LOCK, Some(2))),
            Step::open(2, Capacity::SetLimit(LOCK, Some(3))),
            Step::open(2, Control::Commit),
            wait(SHORT),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn claim_by(schedule: &'static str, lease: beehive_rules::Micros) -> Schedule {
    Schedule::Claim {
        schedule,
        lease,
        timeout: None,
        pacing: PROMPT,
        at: None,
    }
}

fn interventions() -> Configuration {
    Configuration {
        name: "a scheduled job that is paused, triggered, cancelled and changed",
        setup: Setup {
            locks: RUNS,
            ..TWO_NODES
        },
        steps: vec![
            Step::open(0, claim_by(SCHEDULE, SHORT)),
            Step::open(0, JobCall::Finish(RUNS[0])),
            Step::open(0, Control::Commit),
            Step::committed(1, claim_by(OTHER_SCHEDULE, SHORT)),
            Step::committed(1, Intervention::Pause),
            Step::committed(1, Intervention::Resume),
            Step::committed(1, Intervention::Trigger(RUNS[0])),
            Step::committed(1, Intervention::Cancel),
            wait(20 * SECOND),
            crash(usize::MAX, SHORT),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

fn schedules() -> Configuration {
    let claim = |lease| claim_by(SCHEDULE, lease);
    Configuration {
        name: "claims of a scheduled job, their outcomes, and cleanup",
        setup: Setup {
            locks: RUNS,
            ..TWO_NODES
        },
        steps: vec![
            Step::open(0, claim(SHORT)),
            Step::open(0, JobCall::Finish(RUNS[0])),
            Step::open(0, JobCall::Fail(RUNS[0])),
            Step::open(0, Control::Commit),
            Step::open(0, Control::Rollback),
            Step::committed(1, claim(LONGEST_LEASE)),
            Step::committed(1, JobCall::Finish(RUNS[0])),
            Step::committed(1, Schedule::CleanUp),
            wait(RETENTION + SECOND),
            crash(usize::MAX, SHORT),
        ],
        quick_depth: 5,
        full_depth: 7,
    }
}

/// Everything that later steps and checks can depend on.
fn fingerprint(world: &World) -> u64 {
    let World {
        setup: _,
        bug: _,
        broken: _,
        happened: _,
        clock,
        table,
        replica,
        unaware,
        clients,
        waiters,
        last_number,
        flushed,
        beliefs,
        last_tokens,
        backlog,
        attempts,
        succeeded,
    } = world;
    let mut hasher = DefaultHasher::new();
    (clock, table, clients, waiters, last_number).hash(&mut hasher);
    (flushed, beliefs, last_tokens, attempts, succeeded).hash(&mut hasher);
    (replica, unaware, backlog).hash(&mut hasher);
    hasher.finish()
}

/// A broken promise, and one of the shortest ways to it.
struct Counterexample {
    steps: Vec<Step>,
    broken: Broken,
}

/// Visits, breadth first, every state that `depth` steps can reach, and answers how many there are.
///
/// A state is kept as the steps that lead to it, which take far less memory than its world.
fn explore(
    configuration: &Configuration,
    depth: usize,
    bug: &'static Bug,
) -> Result<usize, Counterexample> {
    let initial = World::new(configuration.setup, bug);
    let steps = &configuration.steps;
    let mut seen = HashSet::from([fingerprint(&initial)]);
    let mut frontier = vec![Vec::<u8>::new()];
    for _ in 0..depth {
        for path in std::mem::take(&mut frontier) {
            let taken = || path.iter().map(|index| &steps[usize::from(*index)]);
            let mut world = initial.clone();
            taken().for_each(|step| step.take_unchecked(&mut world));
            for (index, step) in (0..).zip(steps) {
                let mut next = world.clone();
                step.take_unchecked(&mut next);
                if !seen.insert(fingerprint(&next)) && next.broken.is_none() {
                    continue;
                }
                promises::check_world(&next).map_err(|broken| Counterexample {
                    steps: taken().chain([step]).cloned().collect(),
                    broken,
                })?;
                frontier.push([path.as_slice(), &[index]].concat());
            }
        }
    }
    Ok(seen.len())
}

fn explore_all(depth: fn(&Configuration) -> usize) {
    for configuration in CONFIGURATIONS.iter().map(|make| make()) {
        let name = configuration.name;
        let depth = depth(&configuration);
        match explore(&configuration, depth, &NO_BUG) {
            Ok(states) => println!("{states:>9} states within {depth:>2} steps: {name}"),
            Err(Counterexample { steps, broken }) => {
                let steps = String::from_iter(steps.iter().map(|step| format!("{step:?}\n")));
                panic!(
                    "{name}: {:?} is broken by\n{steps}{}",
                    broken.promise, broken.detail
                );
            }
        }
    }
}

#[test]
fn every_promise_is_kept_to_a_small_depth() {
    explore_all(|configuration| configuration.quick_depth);
}

#[test]
#[ignore = "takes about a minute; run by `make model`"]
fn every_promise_is_kept_to_the_full_depth() {
    explore_all(|configuration| configuration.full_depth);
}

#[test]
fn every_planted_bug_is_found() {
    let configurations = Vec::from_iter(CONFIGURATIONS.iter().map(|make| make()));
    let deepest = configurations.iter().map(|it| it.quick_depth).max();
    for bug in BUGS {
        // Shallow searches of all configurations come first, since they are much the cheapest.
        let found = (1..=deepest.unwrap_or(0)).find_map(|depth| {
            let mut eligible = configurations.iter().filter(|it| depth <= it.quick_depth);
            eligible.find_map(|configuration| explore(configuration, depth, bug).err())
        });
        let Counterexample { steps, broken } =
            found.unwrap_or_else(|| panic!("not found: {}", bug.name));
        println!(
            "{} steps find by {:?} that {}",
            steps.len(),
            broken.promise,
            bug.name
        );
        assert!(
            bug.breaks.contains(&broken.promise),
            "{}: {broken:?}",
            bug.name
        );
    }
}
