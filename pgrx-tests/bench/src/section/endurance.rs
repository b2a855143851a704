//! Renewing for a long time, on the same connections and the same locks.

use std::time::Duration;

use super::{FLAT, Sizes, postgres};
use crate::contestant::{Beehive, renewing, selecting_1};
use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost, Under};
use crate::report::{Report, Table, clients};
use crate::series::{Series, figure, grouped};
use crate::turn::{self, Sample, Worker};

const SLICES: u32 = 40;
const WAL_POSITION: &str = "SELECT pg_current_wal_insert_lsn() - '0/0'";

/// Clients that renew, and as many that show how fast the machine is at the time.
struct Team {
    clients: u32,
    renewers: Vec<Worker<'static>>,
    controls: Vec<Worker<'static>>,
    slices: Vec<(Sample, Sample)>,
}

impl Team {
    /// Returns the number of renewals.
    fn run_slice(&mut self, length: Duration) -> u64 {
        let renewals = turn::run(&mut self.renewers, length);
        let control = turn::run(&mut self.controls, length / 15);
        eprint!(
            ", {} a second with {}",
            figure(renewals.rate),
            clients(self.clients)
        );
        let count = renewals.operations;
        self.slices.push((renewals, control));
        count
    }

    fn rates(&self) -> Series {
        self.slices
            .iter()
            .map(|(renewals, _)| renewals.rate)
            .collect()
    }

    fn control_rates(&self) -> Series {
        self.slices
            .iter()
            .map(|(_, control)| control.rate)
            .collect()
    }
}

pub fn run(options: &Options, report: &mut Report) {
    let (_server, database) = postgres();
    let team = |&clients: &u32| Team {
        clients,
        renewers: (0..clients)
            .map(|_| renewing(Beehive::connect(&database)))
            .collect(),
        controls: (0..clients).map(|_| selecting_1(&database, 1)).collect(),
        slices: Vec::new(),
    };
    let mut teams: Vec<_> = options.clients.iter().map(team).collect();
    let length = options.endurance / SLICES / teams.len() as u32;

    let mut observer = database.connect();
    let (wal_before, mut renewals) = (observer.int(WAL_POSITION), 0);
    let slice = |number| {
        eprint!("  slice {number} of {SLICES}");
        renewals += teams
            .iter_mut()
            .map(|team| team.run_slice(length))
            .sum::<u64>();
        eprintln!();
        let sizes = Sizes::read(&mut observer);
        sizes.tables + sizes.indexes
    };
    let sizes: Series = (1..=SLICES).map(slice).collect();
    let wal = (observer.int(WAL_POSITION) - wal_before) as f64;

    let minutes = options.endurance.as_secs_f64() / 60.0;
    let title = format!(
        "{minutes} minutes of renewals, {} in all",
        grouped(renewals)
    );
    report.table(tabulate(&title, &teams, &sizes));
    for team in &teams {
        let (first, second) = team.rates().over(&team.control_rates()).halves();
        let what = format!(
            "long run, {}: rate beside SELECT 1, second half ÷ first",
            clients(team.clients)
        );
        report.target(&what, second.median() / first.median(), AtLeast(0.95));
    }
    report.target(
        "long run: peak size, second half ÷ first",
        sizes.growth(),
        AtMost(FLAT),
    );
    report.target(
        "long run: bytes of WAL a renewal",
        wal / renewals as f64,
        Under(300.0),
    );
}

fn tabulate(title: &str, teams: &[Team], sizes: &Series) -> Table {
    let mut table = Table::new(title, ["first half", "second half"]);
    let mut row = |label: &str, series: &Series| table.row(label, <[_; 2]>::from(series.halves()));
    for team in teams {
        let clients = clients(team.clients);
        row(&format!("renewals a second, {clients}"), &team.rates());
        row(
            &format!("SELECT 1 a second, {clients}"),
            &team.control_rates(),
        );
    }
    row("tables and indexes, kB", sizes);
    table
}
