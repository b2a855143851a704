//! The subcommands that show and steer what other hosts do. Each is a thin view of the SQL.

pub mod job;
pub mod jobs;
pub mod locks;
pub mod table;
mod words;

use std::fmt::Display;
use std::time::Duration;

use crate::database::{Database, Error};
use crate::exit::Outcome;
use crate::lease::Lease;
use crate::options::control::Server;
use crate::stdout;
use crate::visible;

fn connect(server: &Server) -> Result<Database, Error> {
    // Nothing is held. This lease only gives calls the longest time limit.
    let mut database = Database::new(server.dbname.as_deref(), Lease(Duration::MAX))?;
    database.connect()?;
    Ok(database)
}

/// Prints a sentence as the whole answer.
fn answer(sentence: impl Display) -> Outcome {
    stdout::print(visible::text(&sentence.to_string()) + "\n")?;
    Ok(0)
}

/// Runs a query whose one value is JSON, and prints that.
fn print_json(database: &mut Database, sql: &str, arguments: &[Option<String>]) -> Outcome {
    let json: String = database.call(sql, arguments)?.get(0).unwrap_or_default();
    stdout::print(visible::json(&json) + "\n")?;
    Ok(0)
}
