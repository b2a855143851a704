//! `beehive status` and `beehive recall`.

use super::table::{self, Column};
use super::{answer, connect, print_json};
use crate::database::text;
use crate::exit::{self, Failure, Outcome};
use crate::options::control::{Recall, Status};
use crate::stdout;
use crate::visible;

const COLUMNS: [Column; 8] = [
    Column::Text("LOCK", "name"),
    Column::Text("STATE", "state"),
    Column::Text("MODE", "mode"),
    Column::Text("NODE", "node"),
    Column::Text("TOKEN", "token"),
    Column::Span("FOR", "now() - since"),
    Column::Moment("LEASE ENDS", "expires_at"),
    Column::Text("NOTE", "note"),
];
const HOLDS_AND_REQUESTS: &str = r#"(
    SELECT name, 0 AS place,
           CASE WHEN job_state = 'finished' THEN job_state WHEN recalled_at IS NULL THEN state ELSE 'recalled' END AS state,
           mode, node, token, acquired_at AS since, expires_at, description AS note
    FROM beehive_held_locks
    UNION ALL
    SELECT name, position, 'waiting #' || position, mode, node, NULL, requested_at, NULL, NULL
    FROM beehive_requests
    ) AS stakes WHERE starts_with(name, $1) ORDER BY name COLLATE "C", place, token"#;
const JSON: &str = r#"
    SELECT json_build_object(
        'holds', ARRAY(SELECT it FROM beehive_held_locks it WHERE starts_with(name, $1)
                       ORDER BY name COLLATE "C", token),
        'requests', ARRAY(SELECT it FROM beehive_requests it WHERE starts_with(name, $1)
                          ORDER BY name COLLATE "C", position))"#;

const RECALL: &str = "SELECT beehive_recall($1, node => $2, reason => $3)";
const RECALL_TOKEN: &str = "SELECT beehive_recall($1, node => $2, reason => $3, token => $4)";
const IS_HELD: &str = "SELECT bool_or(state = 'held') FROM beehive_status($1)";

pub fn status(options: &Status) -> Outcome {
    let database = &mut connect(&options.server)?;
    let prefix = options.prefix.as_deref().unwrap_or_default();
    if options.json {
        return print_json(database, JSON, &[text(prefix)]);
    }
    match table::query(database, &COLUMNS, HOLDS_AND_REQUESTS, &[text(prefix)])? {
        Some(table) => Ok(stdout::print(table).map(|()| 0)?),
        None if prefix.is_empty() => answer("No lock is held."),
        None => Err(Failure::new(
            exit::NO_MATCH,
            format_args!(
                "nobody holds a lock whose name begins with \"{}\"",
                visible::text(prefix)
            ),
        )),
    }
}

pub fn recall(options: &Recall) -> Outcome {
    let database = &mut connect(&options.server)?;
    let lock = &options.lock;
    let mut arguments = vec![text(lock), options.node.clone(), options.reason.clone()];
    arguments.extend(options.token.map(text));
    let sql = options.token.map_or(RECALL, |_| RECALL_TOKEN);
    let then = "It passes on when the work has stopped, or the lease ends.";
    match database.call(sql, &arguments)?.get(0).unwrap_or(0_i64) {
        0 => {}
        1 => return answer(format_args!("Recalled \"{lock}\". {then}")),
        count => return answer(format_args!("Recalled {count} holds of \"{lock}\". {then}")),
    }
    let is_narrowed = options.node.is_some() || options.token.is_some();
    let message = match is_narrowed && database.call(IS_HELD, &[text(lock)])?.is_true(0) {
        true => format!("\"{lock}\" is held, but not by that node or token"),
        false => format!("nobody holds \"{lock}\""),
    };
    let message =
        message + ". `beehive status` lists the holders, and `beehive job cancel` stops a job.";
    Err(Failure::new(exit::NO_MATCH, message))
}
