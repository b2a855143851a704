//! Interleaved rounds, in each of which every entry has one turn with each number of clients.

use std::collections::HashMap;
use std::time::Duration;

use crate::options::Options;
use crate::series::Series;
use crate::turn::{self, Sample, Worker};

/// Something to measure. It connects afresh for each turn.
pub struct Entry<'a> {
    name: String,
    turn: Box<dyn Fn(u32, Duration) -> Sample + 'a>,
}

impl<'a> Entry<'a> {
    /// Clients that have nothing in common. `worker` is given the client's number.
    pub fn each(name: &str, worker: impl Fn(u32) -> Worker<'a> + 'a) -> Self {
        Self::team(name, move |clients| (0..clients).map(&worker).collect())
    }

    /// Clients that share some set-up. `workers` is given how many to make.
    pub fn team(name: &str, workers: impl Fn(u32) -> Vec<Worker<'a>> + 'a) -> Self {
        Self::custom(name, move |clients, length| {
            turn::run(&mut workers(clients), length)
        })
    }

    /// A turn that is measured some other way.
    pub fn custom(name: &str, turn: impl Fn(u32, Duration) -> Sample + 'a) -> Self {
        Self {
            name: name.to_owned(),
            turn: Box::new(turn),
        }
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

pub fn race(options: &Options, clients: &[u32], entries: &[Entry]) -> Results {
    let mut samples = HashMap::<_, Vec<_>>::new();
    let mut order: Vec<_> = entries.iter().collect();
    for round in 1..=options.rounds {
        eprint!("  round {round} of {} ", options.rounds);
        for &count in clients {
            for entry in &order {
                let sample = (entry.turn)(count, options.turn);
                samples
                    .entry((entry.name.clone(), count))
                    .or_default()
                    .push(sample);
                eprint!(".");
            }
        }
        eprintln!();
        // Neighbours stay close in time, and neither always runs in the other's wake.
        order.reverse();
    }
    Results {
        names: entries.iter().map(|entry| entry.name.clone()).collect(),
        clients: clients.to_vec(),
        samples,
    }
}
