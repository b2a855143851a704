//! Whether a job's latest run has gone wrong, for `beehive_report`.

use super::progress::Progress;
use super::{ALL_TIME, History, Record, RecordState, Section, is_abandoned};

/// The record of the job's latest run, if that failed for good, was abandoned or was missed.
pub fn of_latest_run(history: &impl History) -> Option<Record> {
    let progress = Progress::read(history);
    let committed = progress.records().filter(|record| record.is_committed());
    // Of one run's records, the open one is the later.
    let latest = committed.max_by_key(|record| (record.at, record.section));
    let mut latest = match latest {
        // A job that always fails may always have a retry ahead, so it is judged by the run before.
        Some(record) if (record.section, record.state) == (Section::Open, RecordState::Failed) => {
            let is_over = |run| progress.open.iter().all(|open| open.at != run);
            let mut closed = history.records(Section::Closed, ALL_TIME);
            let before = closed.find(|record| record.is_committed() && is_over(record.at));
            before.filter(|record| record.state != RecordState::Missed)?
        }
        Some(record) => record.clone(),
        None => (history.records(Section::Permanent, ALL_TIME)).find(Record::is_committed)?,
    };
    let is_over = |token| is_abandoned(history, latest.section, latest.at, token);
    if latest.running().is_some_and(|it| is_over(it.token)) {
        latest.state = RecordState::Abandoned;
    }
    matches!(
        latest.state,
        RecordState::Failed | RecordState::Abandoned | RecordState::Missed
    )
    .then_some(latest)
}
