//! `beehive crontab --check`: each line's name and next runs.

use beehive_rules::jobs::{Cron, Timetable};
use beehive_rules::time::{Micros, UNIX_TO_2000};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::table::{Entry, Table};
use crate::control::table::align;
use crate::exit::Outcome;
use crate::stdout;

const RUNS_SHOWN: usize = 3;

pub fn print(table: &Table) -> Outcome {
    let row = |Entry { place, job, times }: &Entry| {
        let runs = (times.as_ref()).map(|(cron, zone)| next_runs(cron, zone));
        let runs = runs.unwrap_or("at the start, on each host".into());
        [
            place,
            &job.name,
            &job.schedule,
            &job.policy.time_zone,
            &runs,
        ]
        .map(String::clone)
        .into()
    };
    let headings = ["LINE", "JOB", "SCHEDULE", "ZONE", "NEXT RUNS"].map(String::from);
    let rows = Vec::from_iter([headings.into()].into_iter().chain(table.iter().map(row)));
    stdout::print(align(&rows))?;
    Ok(0)
}

fn next_runs(cron: &Cron, zone: &TimeZone) -> String {
    let timestamp = |moment: Micros| {
        Timestamp::from_microsecond(moment + UNIX_TO_2000).unwrap_or(Timestamp::MAX)
    };
    let timetable = Timetable {
        cron: cron.clone(),
        utc_offset: &|moment| zone.to_offset(timestamp(moment)).seconds(),
    };
    let format = match cron {
        Cron::Every(seconds) if seconds % 60 != 0 => "%a %F %T",
        _ => "%a %F %R",
    };
    let runs = timetable.all_after(Timestamp::now().as_microsecond() - UNIX_TO_2000);
    let shown = runs.map(|run| {
        zone.to_datetime(timestamp(run))
            .strftime(format)
            .to_string()
    });
    Vec::from_iter(shown.take(RUNS_SHOWN)).join(", ")
}
