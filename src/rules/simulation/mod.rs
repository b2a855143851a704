//! The rules together, under seeded random calls, commits, rollbacks, disconnections and clock
//! steps. A failure prints its seed.
//!
//! The checks go by what callers were told, not by the rules' own idea of what is live.

mod table;
mod world;

use std::collections::BTreeSet;

use crate::time::SECOND;
use crate::{Lane, Mode};
use world::World;

const SEEDS: u64 = 400;
const STEPS: usize = 400;

/// Runs each seed, with `check` after every step and `finish` at the end.
fn simulate(check: impl Fn(&World), mut finish: impl FnMut(&mut World)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("seed {}", self.0);
            }
        }
    }
    for seed in (0..SEEDS).map(Seed) {
        let mut world = World::new(seed.0);
        for _ in 0..STEPS {
            world.step();
            check(&world);
        }
        finish(&mut world);
    }
}

#[test]
fn holders_whose_modes_conflict_never_both_believe_that_they_hold() {
    let mut least = [0; 4];
    let check = |world: &World| {
        let live = Vec::from_iter(world.live_beliefs());
        let has_exclusive = live
            .iter()
            .any(|(_, belief)| belief.mode == Mode::Exclusive);
        assert!(!has_exclusive || live.len() == 1, "{live:#?}");
    };
    simulate(check, |World { tally, .. }| {
        let counts = [
            tally.grants,
            tally.served,
            tally.losses,
            tally.guarded_commits,
        ];
        least
            .iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += count);
    });
    assert!(
        least.iter().all(|count| *count > 100),
        "too little happened: {least:?}"
    );
}

#[test]
fn the_committed_rows_never_conflict_and_have_unique_keys() {
    let check = |world: &World| {
        let holds = Vec::from_iter(world.table.committed().filter(|row| row.is_hold()));
        let has_exclusive = holds.iter().any(|hold| hold.mode() == Mode::Exclusive);
        assert!(!has_exclusive || holds.len() == 1, "{holds:#?}");
        let (mut nodes, mut keys) = (BTreeSet::new(), BTreeSet::new());
        assert!(
            holds.iter().all(|hold| nodes.insert(&hold.holder.node)),
            "{holds:#?}"
        );
        assert!(
            world
                .table
                .committed()
                .all(|row| keys.insert((row.lane, row.place)))
        );
        for hold in holds.iter().filter(|hold| hold.lane == Lane::Shared) {
            let behind = holds.iter().filter(|other| other.place >= hold.place);
            assert!(behind.count() <= hold.max_sharers as usize, "{holds:#?}");
        }
        let mut queued = BTreeSet::from_iter(holds.iter().map(|hold| &hold.holder));
        let mut requests = world.table.committed().filter(|row| row.is_request());
        assert!(
            requests.all(|request| queued.insert(&request.holder)),
            "a holder has a request beside another claim"
        );
    };
    simulate(check, |_| ());
}

#[test]
fn every_waiter_is_served_once_the_holders_let_go() {
    let finish = |world: &mut World| {
        let everyone = 0..world.connections.len();
        // Requests that nobody takes up have run out after one round, and each round serves one.
        for _ in 0..=everyone.len() {
            everyone.clone().for_each(|who| world.end(who, true));
            world.pass(4 * SECOND);
            for who in everyone.clone() {
                world.release(who);
                world.end(who, true);
            }
            everyone.clone().for_each(|who| world.retry(who));
        }
        assert!(world.table.waiters.is_empty(), "{:#?}", world.table.waiters);
    };
    simulate(|_| (), finish);
}
