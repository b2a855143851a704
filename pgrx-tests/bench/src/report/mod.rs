//! The figures and verdicts, printed as they come and saved as Markdown and a chart.

mod chart;
mod table;
mod target;

use std::path::Path;
use std::{fs, io};

use chart::Panel;
pub use table::Table;
pub use target::Bound;
use target::Target;

use crate::race::Results;
use crate::series::{Series, figure};

const MARKDOWN: &str = "performance.md";
const CHART: &str = "performance.svg";

pub struct Report {
    machine: String,
    tables: Vec<Table>,
    panels: Vec<Panel>,
    targets: Vec<Target>,
}

/// "1 client" or "8 clients".
pub fn clients(count: u32) -> String {
    format!("{count} client{}", if count == 1 { "" } else { "s" })
}

impl Report {
    pub fn new(machine: String) -> Self {
        println!("{machine}");
        Self {
            machine,
            tables: Vec::new(),
            panels: Vec::new(),
            targets: Vec::new(),
        }
    }

    pub fn table(&mut self, table: Table) {
        println!("\n{table}");
        self.tables.push(table);
    }

    /// Tabulates and charts the rate of each entry of a race.
    pub fn rates(&mut self, title: &str, results: &Results) {
        let columns = results.clients.iter().map(|&count| clients(count));
        let mut table = Table::new(title, columns.chain(["client's CPU, µs each".to_owned()]));
        for name in &results.names {
            let rates = results
                .clients
                .iter()
                .map(|&count| results.rate(name, count).to_string());
            let cpu = results.series(name, results.clients[0], |sample| sample.client_cpu_us);
            table.row(name, rates.chain([figure(cpu.median())]));
        }
        self.table(table);
        self.chart(title, results);
    }

    /// Charts the rate of each entry of a race, in a panel for each number of clients.
    pub fn chart(&mut self, title: &str, results: &Results) {
        for &count in &results.clients {
            let bar = |name: &String| (name.clone(), results.rate(name, count));
            self.panels.push(Panel {
                title: format!("{title}, {}", clients(count)),
                bars: results.names.iter().map(bar).collect(),
            });
        }
    }

    /// Judges the median of `measured`.
    pub fn target(&mut self, what: &str, measured: impl Into<Series>, bound: Bound) {
        let target = Target {
            what: what.to_owned(),
            measured: measured.into(),
            bound,
        };
        println!("{target}");
        self.targets.push(target);
    }

    /// Judges the rate of `entry` over that of `rival`, with each number of clients.
    pub fn ratio(
        &mut self,
        work: &str,
        results: &Results,
        [entry, rival]: [&str; 2],
        bound: Bound,
    ) {
        for &count in &results.clients {
            let ratio = results.rate(entry, count).over(&results.rate(rival, count));
            self.target(
                &format!("{work}, {}: {entry} ÷ {rival}", clients(count)),
                ratio,
                bound,
            );
        }
    }

    pub fn print_verdicts(&self) {
        println!();
        for target in &self.targets {
            println!("{target}");
        }
        let met = self.targets.iter().filter(|target| target.is_met()).count();
        println!("\nMet {met} of {} targets.", self.targets.len());
    }

    pub fn save(&self, directory: &Path) -> io::Result<()> {
        let mut blocks = vec![format!("{}\n", self.machine)];
        let chart = directory.join(CHART);
        if !self.panels.is_empty() {
            fs::write(chart, chart::svg(&self.panels))?;
            blocks.push(format!(
                "![Bar charts of the rates in the tables below]({CHART})\n"
            ));
        } else if chart.exists() {
            fs::remove_file(chart)?;
        }
        if !self.targets.is_empty() {
            blocks.push(target::table(&self.targets).to_string());
        }
        blocks.extend(self.tables.iter().map(Table::to_string));
        fs::write(directory.join(MARKDOWN), blocks.join("\n"))
    }
}
