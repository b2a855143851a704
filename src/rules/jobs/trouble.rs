//! Whether a job's latest run has gone wrong, for `beehive_report`.

use super::progress::{Progress, latest_committed};
use super::{ALL_TIME, Declaration, History, Overview, Record, RecordState, Section, fate};

/// The job's latest run if that has gone wrong, and its [`Overview::of`], from one reading.
pub fn with_overview(history: &impl History) -> (Option<Record>, Option<Overview>) {
    let declaration = Declaration::committed(history);
    if declaration.as_ref().is_some_and(|job| job.is_retired) {
        return (None, None);
    }
    let progress = Progress::read(history);
    let overview = declaration.map(|job| Overview::new(history, job, &progress));
    (of_latest_run(history, &progress), overview)
}

/// The record of the job's latest run, if that failed for good, was abandoned or was missed.
fn of_latest_run(history: &impl History, progress: &Progress) -> Option<Record> {
    let extra = latest_committed(history, Section::Extra);
    let committed = progress.records().filter(|record| record.is_committed());
    // Of one run's records, the open one is the later.
    let latest = (committed.chain(&extra)).max_by_key(|record| (record.at, record.section));
    let latest = match latest {
        // A job that always fails may always have a retry ahead, so it is judged by the run before.
        Some(record) if record.section == Section::Open && awaits_retry(record) => {
            let is_over = |run| progress.open.iter().all(|open| open.at != run);
            let mut closed = history.records(Section::Closed, ALL_TIME);
            let before = closed.find(|record| record.is_committed() && is_over(record.at));
            before.filter(|record| record.state != RecordState::Missed)?
        }
        Some(record) => record.clone(),
        None => latest_committed(history, Section::Permanent)?,
    };
    let latest = fate::as_it_stands(history, &latest);
    matches!(
        latest.state,
        RecordState::Failed
            | RecordState::Abandoned
            | RecordState::Interrupted
            | RecordState::Missed
    )
    .then_some(latest)
}

fn awaits_retry(open: &Record) -> bool {
    matches!(open.state, RecordState::Failed | RecordState::Interrupted)
}
