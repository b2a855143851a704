//! `beehive jobs`.

use super::table::{self, Column};
use super::{answer, connect, print_json};
use crate::database::{Database, text};
use crate::exit::{self, Failure, Outcome};
use crate::options::control::Jobs;
use crate::stdout;
use crate::visible;

const SCHEDULE_COLUMNS: [Column; 11] = [
    Column::Text("JOB", "job"),
    Column::Text("SCHEDULE", "schedule"),
    Column::Text("ZONE", "time_zone"),
    Column::Text("STATE", "state"),
    Column::Moment("NEXT", "next_at"),
    Column::Moment("LAST RUN", "last_run_at"),
    Column::Text("RESULT", "last_state"),
    Column::Moment("LAST SUCCESS", "last_success_at"),
    Column::Moment("HOST SEEN", "last_claimed_at"),
    Column::Text("REASON", "reason"),
    Column::Gist(
        "ERROR",
        "CASE WHEN last_state <> 'succeeded' THEN (
            SELECT error FROM beehive_job_runs run
            WHERE run.job = it.job AND scheduled_at = last_run_at AND error IS NOT NULL
            ORDER BY started_at DESC LIMIT 1) END",
    ),
];
const SCHEDULES: &str =
    r#"beehive_schedules it WHERE job = $1 OR $1 IS NULL ORDER BY job COLLATE "C""#;

/// A run's time is one word for the shell, and exact, so that it can be pasted into a trigger.
const RUN_COLUMNS: [Column; 8] = [
    Column::Text("RUN", "to_json(scheduled_at) #>> '{}'"),
    Column::Text(
        "UNTIL",
        "to_json(nullif(missed_until, scheduled_at)) #>> '{}'",
    ),
    Column::Text("ATTEMPT", "attempt"),
    Column::Text("STATE", "state"),
    Column::Moment("STARTED", "started_at"),
    Column::Span(
        "TOOK",
        "CASE state WHEN 'running' THEN now() ELSE finished_at END - started_at",
    ),
    Column::Text("NODE", "node"),
    Column::Gist("ERROR", "error"),
];
/// A rerun of an old run is news, so the order is that of the attempts.
const RUNS: &str = "beehive_job_runs it WHERE job = $1
    ORDER BY state = 'triggered' DESC, coalesce(started_at, scheduled_at) DESC LIMIT $2";

const IS_KNOWN: &str = "
    SELECT EXISTS (SELECT FROM beehive_schedules WHERE job = $1)
        OR EXISTS (SELECT FROM beehive_job_runs WHERE job = $1)";

pub fn list(options: &Jobs) -> Outcome {
    let database = &mut connect(&options.server)?;
    let schedules = format!("ARRAY(SELECT it FROM {SCHEDULES})");
    let Some(job) = &options.job else {
        if options.json {
            let sql = format!("SELECT json_build_object('schedules', {schedules})");
            return print_json(database, &sql, &[None]);
        }
        return match table::query(database, &SCHEDULE_COLUMNS, SCHEDULES, &[None])? {
            Some(table) => Ok(stdout::print(table).map(|()| 0)?),
            None => answer("No host has claimed a scheduled job in this database."),
        };
    };
    require(database, job)?;
    let arguments = [text(job), text(options.limit)];
    if options.json {
        let runs = format!("ARRAY(SELECT it FROM {RUNS})");
        let sql = format!("SELECT json_build_object('schedules', {schedules}, 'runs', {runs})");
        return print_json(database, &sql, &arguments);
    }
    // The error is shown in full below.
    let [summary @ .., _] = &SCHEDULE_COLUMNS;
    let runs = table::query(database, &RUN_COLUMNS, RUNS, &arguments)?;
    let parts = [
        table::query(database, summary, SCHEDULES, &arguments[..1])?,
        runs.or(text("It has not run yet.\n")),
        last_error(database, &arguments)?,
    ];
    stdout::print(Vec::from_iter(parts.into_iter().flatten()).join("\n"))?;
    Ok(0)
}

/// The whole of the latest error among the runs that are shown.
fn last_error(
    database: &mut Database,
    arguments: &[Option<String>],
) -> Result<Option<String>, Failure> {
    let sql = format!(
        "SELECT error, concat_ws(' at ', attempt, to_json(scheduled_at) #>> '{{}}')
         FROM (SELECT * FROM {RUNS}) shown WHERE error IS NOT NULL ORDER BY started_at DESC LIMIT 1"
    );
    let row = database.call(&sql, arguments)?;
    let (Some(error), Some(attempt)) = (row.get::<String>(0), row.get::<String>(1)) else {
        return Ok(None);
    };
    let lines = error
        .lines()
        .map(|it| format!("  {}\n", visible::text(&it.replace('\t', "    "))));
    Ok(Some(format!(
        "The last error, of attempt {attempt}:\n{}",
        String::from_iter(lines)
    )))
}

/// Fails unless the server knows of the job.
pub fn require(database: &mut Database, job: &str) -> Result<(), Failure> {
    if database.call(IS_KNOWN, &[text(job)])?.is_true(0) {
        return Ok(());
    }
    let message = format!("there is no job \"{job}\". `beehive jobs` lists the jobs.");
    Err(Failure::new(exit::NO_MATCH, message))
}
