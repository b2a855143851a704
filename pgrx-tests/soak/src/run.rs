//! One run, from starting the server to the finished history.

use std::iter::repeat_n;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use beehive_tests::{ClientKind, Conn, Namespaces, Replication};
use clap::{Parser, ValueEnum};
use fastrand::Rng;
use strum::{Display, IntoEnumIterator};

use crate::application::Application;
use crate::client::{Client, Records, Route, conclude_schedule, prepare_schedule};
use crate::faults::{Cluster, Injector, Pair, Patroni, Servers};
use crate::history::{Event, Fault, FaultKind, History, Pool, Row};
use crate::limits::{HANG, LONGEST_LEASE};
use crate::report::Ticker;
use crate::stall;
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

/// The pools that have a follower, and the number of the first of those.
const FOLLOWED: [Pool; 4] = [Pool::Queue, Pool::Table, Pool::Shard, Pool::Tree];
const FIRST_FOLLOWER: u8 = 90;

/// The number of the first client that hosts the scheduled job. There is one for each route.
const FIRST_HOST: u8 = 100;

/// The same for the clients that hold offices.
const FIRST_LEADER: u8 = 110;

/// The administrator who recalls holds, and the one who controls the job. Both commit durably.
const RECALLER: u8 = 116;
const CONTROLLER: u8 = 118;

/// The number of the first application. There are two for each kind of client.
const FIRST_APPLICATION: u8 = 120;

/// The servers that a run starts.
#[derive(Clone, Copy, Display, PartialEq, Eq, ValueEnum)]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Setup {
    /// One server, and a standby for each failover
    Plain,
    /// A primary and an asynchronous standby, with no beehive setting
    #[strum(serialize = "async")]
    #[value(name = "async")]
    Asynchronous,
    /// Three members under Patroni, in strict synchronous mode
    Patroni,
    /// The same with synchronous mode off, and no beehive setting
    PatroniAsynchronous,
}

impl Setup {
    /// Whether Patroni runs the servers.
    pub fn has_patroni(self) -> bool {
        matches!(self, Self::Patroni | Self::PatroniAsynchronous)
    }

    fn is_asynchronous(self) -> bool {
        matches!(self, Self::Asynchronous | Self::PatroniAsynchronous)
    }
}

/// Runs clients against beehive under random faults, and checks what they were told.
#[derive(Parser)]
pub struct Options {
    /// Fixes the order of the faults and the clients' dice, but not how their calls interleave
    #[arg(long)]
    pub seed: u64,
    /// How long to run. It goes on until each kind of fault has happened once
    #[arg(long, default_value_t = 60)]
    pub seconds: u64,
    /// The servers to run against
    #[arg(long, default_value_t = Setup::Plain)]
    pub setup: Setup,
    /// Let the command and the Python, Node, Java and Go libraries compete too
    #[arg(long)]
    pub clients: bool,
    /// Give up, and say what the server is doing, if one fault takes this many seconds
    #[arg(long, default_value_t = 180)]
    pub hang_seconds: u64,
    /// Slow the clients down once pg_repack, or the making of a server, has taken this many seconds
    #[arg(long, default_value_t = 2)]
    pub slow_after_seconds: u64,
    /// Inject only these kinds of fault
    #[arg(long = "fault", value_name = "KIND", value_delimiter = ',')]
    pub faults: Vec<FaultKind>,
    /// Leave out these kinds of fault
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub without: Vec<FaultKind>,
    /// Override a setting on every server, such as beehive.restart_grace=0
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
}

impl Options {
    fn wants(&self, kind: FaultKind) -> bool {
        (self.faults.is_empty() || self.faults.contains(&kind)) && !self.without.contains(&kind)
    }

    /// The upgrade that was asked for. No run has one otherwise.
    fn upgrade(&self) -> Option<FaultKind> {
        self.faults.iter().copied().find(|kind| kind.is_upgrade())
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Runs the soak, printing its progress. It stops early if a lock gets stuck, and ends the process
/// if it hangs. For Patroni, the process must have been started by [`Namespaces::command`].
pub fn run(options: &Options) -> History {
    let patroni = |replication| {
        let network = Namespaces::enter().expect("the soak has a network of its own");
        Patroni::start(network, replication, &options.settings)
    };
    match options.setup {
        Setup::Plain => {
            let is_upgrade = options.upgrade().is_some();
            let steps_clock = FaultKind::iter().any(|it| it.steps_clock() && options.wants(it));
            run_on(
                Cluster::start(&options.settings, is_upgrade, steps_clock),
                options,
            )
        }
        Setup::Asynchronous => run_on(Pair::start(&options.settings), options),
        Setup::Patroni => run_on(patroni(Replication::Synchronous), options),
        Setup::PatroniAsynchronous => run_on(patroni(Replication::Asynchronous), options),
    }
}

fn run_on<S: Servers>(cluster: S, options: &Options) -> History {
    for kind in &options.faults {
        let fits = cluster.can_have(*kind);
        assert!(fits, "the set-up {} has no fault {kind}", options.setup);
    }
    let mut rng = Rng::with_seed(options.seed);
    let slow_after = Duration::from_secs(options.slow_after_seconds);
    let world = &World::new(cluster.primary(), slow_after, options.upgrade().is_none());
    let connect = || world.primary().direct.connect();

    let limit = Duration::from_secs(options.hang_seconds);
    stall::watched_scope(world, limit, |scope| {
        // Both are dropped by a panic before the scope waits, which frees any blocked client.
        let (mut cluster, ending) = (cluster, world.ending());
        let _account = stall::AccountOnPanic(world);

        // These start first, while the processor is free.
        let kinds = ClientKind::all().filter(|_| options.clients);
        let applications: Vec<_> = (FIRST_APPLICATION..)
            .zip(kinds.flat_map(|kind| [(kind, Route::Stays), (kind, Route::Pooled)]))
            .map(|(id, (kind, route))| Application::start(world, id, kind, route, rng.fork()))
            .collect();
        let names = applications.iter().map(Application::label).collect();

        let pools = CLIENTS.iter().flat_map(|&(pool, n)| repeat_n(pool, n));
        let routes = Route::iter().cycle().skip(rng.usize(..3));
        let mut clients: Vec<_> = (1..)
            .zip(pools.zip(routes))
            .map(|(id, (pool, route))| {
                let client = Client::new(world, id, route, rng.fork());
                scope.spawn(move || client.work(pool))
            })
            .collect();

        clients.extend((FIRST_LEADER..).zip(Route::iter()).map(|(id, route)| {
            let leader = Client::new(world, id, route, rng.fork());
            scope.spawn(move || leader.hold_offices())
        }));

        clients.extend((FIRST_FOLLOWER..).zip(FOLLOWED).map(|(id, pool)| {
            let follower = Client::new(world, id, Route::Moves, rng.fork());
            scope.spawn(move || follower.follow(pool))
        }));

        let recaller = Client::new(world, RECALLER, Route::Moves, rng.fork());
        clients.push(scope.spawn(move || recaller.recall_holds()));

        clients.extend((applications.into_iter()).map(|it| scope.spawn(move || it.work())));

        let is_asynchronous = options.setup.is_asynchronous();
        let records = if is_asynchronous {
            Records::Kept
        } else {
            Records::Cleaned
        };
        prepare_schedule(&mut connect());
        let mut hosts: Vec<_> = (FIRST_HOST..)
            .zip(Route::iter())
            .map(|(id, route)| {
                let host = Client::new(world, id, route, rng.fork());
                scope.spawn(move || host.host_schedule(records))
            })
            .collect();
        let controller = Client::new(world, CONTROLLER, Route::Moves, rng.fork());
        hosts.push(scope.spawn(move || controller.control_schedule(records)));

        let mut injector = Injector::new(world, &mut cluster, rng.fork());
        let faults = inject(options, world, &mut injector, &mut rng);
        world.begin_step("the end of the run".to_owned());
        drop(ending);
        let mut events = collect(clients, world, &mut injector);
        events.extend(injector.into_events());
        let stories = hosts
            .into_iter()
            .map(|host| host.join().expect("no host panics"));
        let stories = stories.collect();
        if is_asynchronous {
            // A pause that has outlasted the run is the checker's to report, as a lack of progress.
            connect().run("SELECT beehive_end_quiet()");
        }
        History {
            schedule: conclude_schedule(&mut connect(), world, stories),
            events,
            applications: names,
            faults,
            ledger: ledger(&mut connect()),
            crashes: cluster.crashes(),
            has_patroni: options.setup.has_patroni(),
            is_asynchronous,
        }
    })
}

/// Deals the faults from a shuffled deck, each once the one before has been recovered from. An
/// upgrade comes before the deck, once the clients are at work.
fn inject(
    options: &Options,
    world: &World,
    injector: &mut Injector<impl Servers>,
    rng: &mut Rng,
) -> Vec<Fault> {
    let wanted = |kind: &FaultKind| options.wants(*kind);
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
            println!(
                "\nsome lock has not changed hands since the last fault, or some application has had none"
            );
            stall::give_account(world);
            break;
        }
    }
    faults
}

/// The clients' events. A call that hangs is ended by a crash, and left to the checker.
fn collect(
    clients: Vec<ScopedJoinHandle<Vec<Event>>>,
    world: &World,
    injector: &mut Injector<impl Servers>,
) -> Vec<Event> {
    let deadline = world.now() + HANG;
    while !clients.iter().all(ScopedJoinHandle::is_finished) {
        if world.now() > deadline {
            println!("\nsome call has not ended");
            stall::give_account(world);
            injector.inject(FaultKind::KillBackend);
            break;
        }
        thread::sleep(Duration::from_millis(10));
    }
    let events = clients.into_iter().map(ScopedJoinHandle::join);
    events
        .flat_map(|events| events.expect("no client panics"))
        .collect()
}

fn ledger(conn: &mut Conn) -> Vec<Row> {
    let rows = conn.query("SELECT id::oid, token, position FROM ledger", &[]);
    let rows = rows.expect("the ledger can be read").into_iter();
    rows.map(|row| Row {
        id: row.get(0),
        token: row.get(1),
        position: row.get(2),
    })
    .collect()
}
