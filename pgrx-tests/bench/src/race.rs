//! Interleaved rounds, in each of which every entry has one turn with each number of clients.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use crate::options::Options;
use crate::series::Series;
use crate::turn::{self, Sample, Worker};

const SLICE: Duration = Duration::from_millis(25);
/// No lease may run out during a round.
const LONGEST_SLICED_TURN: Duration = Duration::from_secs(1);

/// Connected clients, which work for as long as they are told to.
type Team<'a> = Box<dyn FnMut(Duration) -> Sample + 'a>;

/// Something to measure. It connects afresh in each round.
pub struct Entry<'a> {
    name: String,
    connect: Box<dyn Fn(u32) -> Team<'a> + 'a>,
}

impl<'a> Entry<'a> {
    /// Clients that have nothing in common. `worker` is given the client's number.
    pub fn each(name: &str, worker: impl Fn(u32) -> Worker<'a> + 'a) -> Self {
        Self::team(name, move |clients| (0..clients).map(&worker).collect())
    }

    /// Clients that share some set-up. `workers` is given how many to make.
    pub fn team(name: &str, workers: impl Fn(u32) -> Vec<Worker<'a>> + 'a) -> Self {
        Self::new(name, move |clients| {
            let mut workers = workers(clients);
            Box::new(move |length| turn::run(&mut workers, length))
        })
    }

    /// A turn that is measured some other way.
    pub fn custom(name: &str, turn: impl Fn(u32, Duration) -> Sample + 'a) -> Self {
        let turn = Rc::new(turn);
        Self::new(name, move |clients| {
            let turn = turn.clone();
            Box::new(move |length| turn(clients, length))
        })
    }

    /// Clients whose set-up lasts for a round, with something to do around each stretch of work.
    pub fn new(name: &str, connect: impl Fn(u32) -> Team<'a> + 'a) -> Self {
        Self {
            name: name.to_owned(),
            connect: Box::new(connect),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Connects, has one turn and disconnects.
    pub fn run(&self, clients: u32, length: Duration) -> Sample {
        (self.connect)(clients)(length)
    }
}

/// The samples of a race.
pub struct Results {
    pub names: Vec<String>,
    pub clients: Vec<u32>,
    samples: HashMap<(String, u32), Vec<Sample>>,
}

impl Results {
    pub fn series(&self, name: &str, clients: u32, figure: impl Fn(&Sample) -> f64) -> Series {
        self.samples[&(name.to_owned(), clients)]
            .iter()
            .map(figure)
            .collect()
    }

    pub fn rate(&self, name: &str, clients: u32) -> Series {
        self.series(name, clients, |sample| sample.rate)
    }

    pub fn median_us(&self, name: &str, clients: u32) -> Series {
        self.series(name, clients, |sample| sample.median_us)
    }
}

/// Each entry connects, has its whole turn and disconnects before the next.
pub fn race(options: &Options, clients: &[u32], entries: &[Entry]) -> Results {
    in_rounds(options.rounds, clients, entries, |round, count| {
        let run = |entry: &Entry| entry.run(count, options.turn);
        // Neighbours stay close in time, and neither always runs in the other's wake.
        if round % 2 == 1 {
            return entries.iter().map(run).collect();
        }
        let mut samples: Vec<_> = entries.iter().rev().map(run).collect();
        samples.reverse();
        samples
    })
}

/// A [`sliced_race`] with three times the rounds, for rivals that are a few percent apart.
pub fn close_race(options: &Options, entries: &[Entry]) -> Results {
    sliced_race(options, 3 * options.rounds, &options.clients, entries)
}

/// For rates that differ by less than the machine's speed does from one second to the next. All
/// stay connected for a round, and have their turns in slices, in a new order each time.
pub fn sliced_race<'a>(
    options: &Options,
    rounds: u32,
    clients: &[u32],
    entries: &[Entry<'a>],
) -> Results {
    let slices = options
        .turn
        .min(LONGEST_SLICED_TURN)
        .div_duration_f64(SLICE);
    let mut rng = fastrand::Rng::with_seed(0);
    in_rounds(rounds, clients, entries, |_, count| {
        let connect = |entry: &Entry<'a>| {
            let mut team = (entry.connect)(count);
            team(SLICE);
            (team, Vec::new())
        };
        let mut teams: Vec<_> = entries.iter().map(connect).collect();
        for _ in 0..slices.ceil() as u32 {
            let mut order: Vec<_> = teams.iter_mut().collect();
            rng.shuffle(&mut order);
            for (team, samples) in order {
                samples.push(team(SLICE));
            }
        }
        teams.iter().map(|(_, all)| Sample::mean(all)).collect()
    })
}

/// `run` is given the round and the number of clients, and answers with each entry's sample.
fn in_rounds(
    rounds: u32,
    clients: &[u32],
    entries: &[Entry],
    mut run: impl FnMut(u32, u32) -> Vec<Sample>,
) -> Results {
    let names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    let mut samples = HashMap::<_, Vec<_>>::new();
    for round in 1..=rounds {
        eprint!("  round {round} of {rounds} ");
        for &count in clients {
            for (name, sample) in names.iter().zip(run(round, count)) {
                samples
                    .entry((name.clone(), count))
                    .or_default()
                    .push(sample);
            }
            eprint!(".");
        }
        eprintln!();
    }
    Results {
        names,
        clients: clients.to_vec(),
        samples,
    }
}
