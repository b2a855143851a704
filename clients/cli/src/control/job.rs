//! `beehive job`.

use super::{answer, connect, jobs};
use crate::database::text;
use crate::exit::{self, Failure, Outcome};
use crate::options::control::{Change, Job};

const PAUSE: &str = "SELECT beehive_job_pause($1, $2)";
const RESUME: &str = "SELECT beehive_job_resume($1)";
const TRIGGER: &str = "SELECT beehive_job_trigger($1, $2)";
const CANCEL: &str = "SELECT beehive_job_cancel($1, $2)";
const IS_TRIGGERED: &str = "SELECT $1 = ANY (beehive_job_triggered())";

pub fn change(options: &Job) -> Outcome {
    let (sql, job, detail) = match &options.change {
        Change::Pause { job, reason } => (PAUSE, job, Some(reason)),
        Change::Resume { job } => (RESUME, job, None),
        Change::Trigger { job, run } => (TRIGGER, job, Some(run)),
        Change::Cancel { job, reason } => (CANCEL, job, Some(reason)),
    };
    let database = &mut connect(&options.server)?;
    jobs::require(database, job)?;
    let was_triggered = database.call(IS_TRIGGERED, &[text(job)])?.is_true(0);
    let arguments = Vec::from_iter([text(job)].into_iter().chain(detail.cloned()));
    let result: String = database.call(sql, &arguments)?.get(0).unwrap_or_default();
    answer(match (&options.change, result.as_str()) {
        (Change::Pause { .. }, "t") => {
            format!("Paused \"{job}\". Its runs are skipped until it is resumed.")
        }
        (Change::Pause { .. }, _) => format!("\"{job}\" was paused already."),
        (Change::Resume { .. }, "t") => format!("Resumed \"{job}\"."),
        (Change::Resume { .. }, _) => format!("\"{job}\" was not paused."),
        (Change::Trigger { .. }, run) => {
            format!("Triggered {run}. A host that serves the job will take it up.")
        }
        (Change::Cancel { .. }, "0") if was_triggered => {
            format!("Withdrew the trigger of \"{job}\".")
        }
        (Change::Cancel { .. }, "0") => {
            let message = format!("\"{job}\" has no attempt to cancel. No retry will follow.");
            return Err(Failure::new(exit::NO_MATCH, message));
        }
        (Change::Cancel { .. }, "1") => format!("Told the attempt at \"{job}\" to stop."),
        (Change::Cancel { .. }, count) => format!("Told {count} attempts at \"{job}\" to stop."),
    })
}
