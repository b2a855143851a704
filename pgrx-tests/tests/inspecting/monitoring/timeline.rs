//! Feeds real scrapes to promtool as if minutes lay between them, and says which alerts must fire.
//!
//! The only series that the exporter did not give is Prometheus's own `up`. The only value that is
//! changed is the server's clock, which is moved on by the minutes that are pretended.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use beehive_tests::{Database, Sandbox, output_of};
use serde_json::{Value, json};

use super::DIRECTORY;
use super::exporter::{Samples, scrape};

const RULES: &str = include_str!("../../../../deploy/prometheus/alerts.yml");
/// The labels that Prometheus adds to all that it scrapes.
const TARGET: &str = r#"job="beehive",instance="127.0.0.1:9237""#;

/// Each alert's name, and the rest of its rule.
pub fn rules() -> impl Iterator<Item = (&'static str, &'static str)> {
    (RULES.split("- alert: ").skip(1)).filter_map(|rule| rule.split_once('\n'))
}

fn selector(alert: &str) -> String {
    let (name, labels) = alert.split_once(' ').unwrap_or((alert, ""));
    format!(r#"ALERTS{{alertstate="firing",alertname="{name}",{labels}}}"#)
}

/// What Prometheus has stored, and what is expected of it. Dropping it runs promtool.
pub struct Timeline {
    db: Database,
    variables: BTreeMap<&'static str, String>,
    /// The latest scrape, or none if the exporter is down.
    latest: Option<Samples>,
    is_clock_running: bool,
    minutes: Vec<Samples>,
    checks: Vec<Value>,
}

impl Timeline {
    /// Starts with a scrape of the database as it is.
    pub fn new(db: &Database) -> Self {
        Self {
            db: db.clone(),
            variables: BTreeMap::new(),
            latest: Some(scrape(db, &BTreeMap::new())),
            is_clock_running: true,
            minutes: Vec::new(),
            checks: Vec::new(),
        }
    }

    /// Replaces one of the page's variables for the later scrapes.
    pub fn set(&mut self, variable: &'static str, value: &str) -> &mut Self {
        self.variables.insert(variable, value.to_owned());
        self
    }

    /// Takes the samples for the coming minutes from the database as it is now.
    pub fn scrape(&mut self) -> &mut Self {
        self.latest = Some(scrape(&self.db, &self.variables));
        self.is_clock_running = true;
        self
    }

    /// Has the exporter repeat its latest results, as it does while a query hangs.
    pub fn hang(&mut self) -> &mut Self {
        self.is_clock_running = false;
        self
    }

    /// Has the coming scrapes fail.
    pub fn stop_exporter(&mut self) -> &mut Self {
        self.latest = None;
        self
    }

    /// No alert fires in any of the next minutes.
    pub fn quiet(&mut self, minutes: usize) -> &mut Self {
        self.firing(minutes, &[])
    }

    /// These alerts and no others fire in each of the next minutes. Each is a name, which may be
    /// followed by a space and a selector's labels.
    pub fn firing(&mut self, minutes: usize, alerts: &[&str]) -> &mut Self {
        let selectors = Vec::from_iter(alerts.iter().map(|alert| selector(alert)));
        let others = (selectors.iter())
            .fold(r#"ALERTS{alertstate="firing"}"#.to_owned(), |all, it| {
                format!("{all} unless {it}")
            });
        for _ in 0..minutes {
            self.pass_minute();
            self.expect_nothing_from(&others);
            for selector in &selectors {
                self.expect_nothing_from(&format!("absent({selector})"));
            }
        }
        self
    }

    /// In the latest minute, no two firing alerts match this one.
    pub fn once(&mut self, alert: &str) {
        self.expect_nothing_from(&format!("count({}) > 1", selector(alert)));
    }

    /// Lets a minute pass unchecked. Prometheus 2 and 3 differ on a sample at the edge of a range.
    pub fn pass_minute(&mut self) -> &mut Self {
        let mut samples = Samples::new();
        let is_up = u8::from(self.latest.is_some());
        samples.insert(format!("up{{{TARGET}}}"), is_up.to_string());
        for (series, value) in self.latest.iter().flatten() {
            let stored = series.replacen('{', &format!("{{{TARGET},"), 1);
            let value = match series.contains(r#"col="clock_seconds""#) {
                false => value.clone(),
                true if self.is_clock_running => {
                    let clock: f64 = value.parse().expect("a number");
                    (clock + 60.0 * self.minutes.len() as f64).to_string()
                }
                true => self.minutes.last().expect("an earlier minute")[&stored].clone(),
            };
            samples.insert(stored, value);
        }
        self.minutes.push(samples);
        self
    }

    fn expect_nothing_from(&mut self, query: &str) {
        let time = format!("{}m", self.minutes.len() - 1);
        (self.checks).push(json!({"expr": query, "eval_time": time, "exp_samples": []}));
    }

    /// No alert has fired without a label that its summary shows.
    fn expect_whole_summaries(&mut self) {
        for (alert, rule) in rules() {
            for rest in rule.split("$labels.").skip(1) {
                let label = rest.split(' ').next().unwrap_or_default();
                let lacking = format!(r#"ALERTS{{alertname="{alert}",{label}=""}}"#);
                self.expect_nothing_from(&format!("count_over_time({lacking}[1d])"));
            }
        }
    }

    /// Each series with its values. Prometheus marks one that has gone from a scrape as stale.
    fn input_series(&self) -> Vec<Value> {
        let all = BTreeSet::from_iter(self.minutes.iter().flat_map(Samples::keys));
        Vec::from_iter(all.into_iter().map(|series| {
            let values =
                (self.minutes.iter()).map(|it| it.get(series).map_or("stale", String::as_str));
            json!({"series": series, "values": Vec::from_iter(values).join(" ")})
        }))
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.expect_whole_summaries();
        let tests = json!({
            "rule_files": [format!("{DIRECTORY}/alerts.yml")],
            "evaluation_interval": "1m",
            "tests": [{"interval": "1m", "input_series": self.input_series(), "promql_expr_test": self.checks}],
        });
        let sandbox = Sandbox::new();
        let file = sandbox.write("tests.yml", &tests.to_string());
        output_of(Command::new("promtool").args(["test", "rules"]).arg(file));
    }
}
