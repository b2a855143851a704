//! One run, from starting the server to the finished history.

use std::iter::repeat_n;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use clap::Parser;
use fastrand::Rng;
use strum::IntoEnumIterator;

use crate::client::{Client, Route, conclude_schedule, prepare_schedule};
use crate::faults::{Cluster, Injector};
use crate::history::{Event, Fault, FaultKind, History, Pool};
use crate::limits::{HANG, LONGEST_LEASE};
use crate::report::Ticker;
use crate::world::World;

/// How many clients compete in each pool. Any three in a row take all the routes.
const CLIENTS: [(Pool, usize); 11] = [
    (Pool::Leader, 4),
    (Pool::Queue, 4),
    (Pool::Table, 3),
    (Pool::Semaphore, 4),
    (Pool::Job, 3),
    (Pool::Shard, 6),
    (Pool::Balanced, 3),
    (Pool::Rare, 1),
    (Pool::Period, 2),
    (Pool::Tree, 3),
    (Pool::Weighted, 3),
];

/// The number of the first client that hosts the scheduled job. There is one for each route.
const FIRST_HOST: u8 = 100;

/// Runs clients against beehive under random faults, and checks what they were told.
#[derive(Parser)]
pub struct Options {
    /// Fixes the order of the faults and the clients' dice, but not how their calls interleave
    #[arg(long)]
    pub seed: u64,
    /// How long to run. It goes on until each kind of fault has happened once
    #[arg(long, default_value_t = 60)]
    pub seconds: u64,
    /// Inject only these kinds of fault
    #[arg(long = "fault", value_name = "KIND")]
    pub faults: Vec<FaultKind>,
    /// Override a setting on every server, such as beehive.restart_grace=0
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
}

impl Options {
    /// The upgrade that was asked for. No run has one otherwise.
    fn upgrade(&self) -> Option<FaultKind> {
        self.faults.iter().copied().find(|kind| kind.is_upgrade())
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Runs the soak, printing its progress. It stops early if a lock gets stuck.
pub fn run(options: &Options) -> History {
    let mut rng = Rng::with_seed(options.seed);
    let cluster = Cluster::start(&options.settings, options.upgrade().is_some());
    let world = &World::new(cluster.site.address());
    if options.upgrade().is_none() {
        world.offer_new_calls();
    }

    thread::scope(|scope| {
        // Both are dropped by a panic before the scope waits, which frees any blocked client.
        let (mut cluster, ending) = (cluster, world.ending());
        let pools = CLIENTS.iter().flat_map(|&(pool, n)| repeat_n(pool, n));
        let routes = Route::iter().cycle().skip(rng.usize(..3));
        let clients: Vec<_> = (1..)
            .zip(pools.zip(routes))
            .map(|(id, (pool, route))| {
                let client = Client::new(world, id, route, rng.fork());
                scope.spawn(move || client.work(pool))
            })
            .collect();

        let has_schedule = prepare_schedule(&mut cluster.site.server.connect());
        let hosts: Vec<_> = (FIRST_HOST..)
            .zip(Route::iter().filter(|_| has_schedule))
            .map(|(id, route)| {
                let host = Client::new(world, id, route, rng.fork());
                scope.spawn(move || host.host_schedule())
            })
            .collect();

        let mut injector = Injector::new(world, &mut cluster, rng.fork());
        let faults = inject(options, world, &mut injector, &mut rng);
        let mut events = injector.into_events();
        drop(ending);
        events.extend(collect(clients, world, &mut cluster));
        let stories = hosts
            .into_iter()
            .map(|host| host.join().expect("no host panics"));
        let stories = stories.collect();
        History {
            schedule: conclude_schedule(&mut cluster.site.server.connect(), world.now(), stories),
            events,
            faults,
            ledger: cluster.ledger(),
            crashes: cluster.crashes(),
        }
    })
}

/// Deals the faults from a shuffled deck, each once the one before has been recovered from. An
/// upgrade comes before the deck, once the clients are at work.
fn inject(options: &Options, world: &World, injector: &mut Injector, rng: &mut Rng) -> Vec<Fault> {
    let wanted = |kind: &FaultKind| options.faults.is_empty() || options.faults.contains(kind);
    let is_card = |kind: &FaultKind| !kind.is_upgrade() && injector.can_inject(*kind);
    let mut deck: Vec<_> = FaultKind::iter().filter(wanted).filter(is_card).collect();
    let (mut faults, mut ticker) = (Vec::new(), Ticker::default());

    if let Some(upgrade) = options.upgrade() {
        world.recovers(world.now() + LONGEST_LEASE);
        faults.push(injector.inject(upgrade));
        world.recovers(world.now());
    }
    for dealt in 0.. {
        let is_over = dealt >= deck.len() && world.now().as_secs() >= options.seconds;
        if is_over || deck.is_empty() {
            break;
        }
        let card = dealt % deck.len();
        if card == 0 {
            rng.shuffle(&mut deck);
        }
        thread::sleep(Duration::from_millis(rng.u64(100..400)));
        let fault = injector.inject(deck[card]);
        let recovered = world.recovers(fault.end);
        faults.push(fault);
        ticker.tick(world.now(), world.operations(), &faults);
        if !recovered {
            break;
        }
    }
    faults
}

/// The clients' events. A call that hangs is ended by a restart, and left to the checker.
fn collect(
    clients: Vec<ScopedJoinHandle<Vec<Event>>>,
    world: &World,
    cluster: &mut Cluster,
) -> impl Iterator<Item = Event> {
    let deadline = world.now() + HANG;
    while !clients.iter().all(ScopedJoinHandle::is_finished) {
        if world.now() > deadline {
            cluster.site.server.kill();
            cluster.site.server.start();
            break;
        }
        thread::sleep(Duration::from_millis(10));
    }
    let events = clients.into_iter().map(ScopedJoinHandle::join);
    events.flat_map(|events| events.expect("no client panics"))
}
