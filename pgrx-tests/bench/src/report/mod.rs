//! The figures and verdicts, printed as they come and saved as Markdown and a chart.

mod block;
mod chart;
mod question;
mod table;
mod target;

use std::path::Path;
use std::{fs, io};

use block::{Block, marked};
use chart::Panel;
pub use question::Question;
pub use table::Table;
pub use target::Bound;
use target::Target;

use crate::race::Results;
use crate::series::{Series, figure};

const MARKDOWN: &str = "performance.md";
const CHART: &str = "performance.svg";

pub struct Report {
    machine: String,
    section: String,
    question: Question,
    blocks: Vec<Block>,
    panels: Vec<Panel>,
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
            section: String::new(),
            question: Question::Speed,
            blocks: Vec::new(),
            panels: Vec::new(),
        }
    }

    /// What is added from now on comes from this section.
    pub fn begin(&mut self, section: String) {
        self.section = section;
    }

    /// What is added from now on answers this question.
    pub fn under(&mut self, question: Question) {
        self.question = question;
    }

    fn block(&mut self) -> &mut Block {
        let is_current = |it: &Block| it.question == self.question && it.section == self.section;
        let index = self.blocks.iter().position(is_current).unwrap_or_else(|| {
            self.blocks.push(Block {
                question: self.question,
                section: self.section.clone(),
                tables: Vec::new(),
                targets: Vec::new(),
            });
            self.blocks.len() - 1
        });
        &mut self.blocks[index]
    }

    pub fn table(&mut self, table: Table) {
        println!("\n{table}");
        self.block().tables.push(table);
    }

    /// Tabulates the rate of each entry of a race.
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
        self.block().targets.push(target);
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
        let targets = Vec::from_iter(self.blocks.iter().flat_map(|block| &block.targets));
        for target in &targets {
            println!("{target}");
        }
        let met = targets.iter().filter(|target| target.is_met()).count();
        println!("\nMet {met} of {} targets.", targets.len());
    }

    pub fn save(&self, directory: &Path) -> io::Result<()> {
        let mut parts = Vec::new();
        let chart = directory.join(CHART);
        if !self.panels.is_empty() {
            fs::write(chart, chart::svg(&self.panels))?;
            parts.push(format!(
                "![Bar charts of the rates in the tables below]({CHART})\n"
            ));
        } else if chart.exists() {
            fs::remove_file(chart)?;
        }
        parts.push(marked("machine", &self.machine));
        let mut blocks = Vec::from_iter(&self.blocks);
        blocks.sort_by_key(|block| block.question);
        for answers in blocks.chunk_by(|a, b| a.question == b.question) {
            parts.push(format!("## {}\n", answers[0].question));
            parts.extend(answers.iter().map(ToString::to_string));
        }
        let targets = self.blocks.iter().flat_map(|block| &block.targets);
        parts.push(format!("## Targets\n\n{}\n", target::table(targets).grid()));
        fs::write(directory.join(MARKDOWN), parts.join("\n"))
    }
}
