//! `beehive crontab`: the scheduler, with a job for each line of a file.
//!
//! `files` reads the bytes, `syntax` finds the lines in them, `names` names those, and `table` makes
//! jobs of them, with what `host` knows of users and zones. `reloader` does all that again after an edit.

mod check;
mod files;
mod host;
mod names;
mod reloader;
mod removed;
mod syntax;
mod table;

use std::collections::HashSet;

use files::Watch;
use reloader::{LOOK_INTERVAL, Reloader};
use removed::Removed;
use table::{Loader, Table};

use crate::clock::Moment;
use crate::database::Database;
use crate::exit::{self, Outcome, say};
use crate::options::crontab::Crontab;
use crate::process::signals::Signals;
use crate::process::{detached, family, mail};
use crate::scheduler::{Event, Scheduler};

pub fn crontab(options: &Crontab) -> Outcome {
    let loader = Loader::new(options)?;
    let load = || loader.load().inspect_err(|it| it.iter().for_each(say));
    if options.check {
        return load().map_or(Ok(exit::FAILED), |table| check::print(&table));
    }
    let (signals, watch) = (Signals::listen_as_daemon()?, Watch::new(&options.file));
    let Ok(table) = load() else {
        return Ok(exit::FAILED);
    };
    let database = Database::new(options.dbname.as_deref(), options.lease)?;
    let mut daemon = Daemon {
        scheduler: Scheduler::new(database, signals)?,
        removed: Removed::new(&loader.source),
        source: loader.source.clone(),
        reloader: Reloader::start(loader, watch)?,
    };
    let outcome = daemon.serve(table);
    daemon.scheduler.leave();
    mail::await_last();
    outcome
}

struct Daemon {
    scheduler: Scheduler,
    source: String,
    reloader: Reloader,
    removed: Removed,
}

impl Daemon {
    fn serve(&mut self, table: Table) -> Outcome {
        let mut unrefused: HashSet<_> =
            HashSet::from_iter(table.iter().map(|it| it.job.name.clone()));
        let at_start = Vec::from_iter(table.iter().filter(|entry| entry.times.is_none()));
        if !at_start.is_empty() {
            // Or else they would run again each time that a service manager tries the daemon.
            self.scheduler.check_settings()?;
        }
        for entry in at_start {
            detached::start(&entry.job.program)?;
        }
        self.take_up(table);
        let mut look_at = Moment::now();
        while !self.scheduler.signals.is_ending() {
            if look_at.has_passed() {
                family::collect_orphans();
                if self.scheduler.signals.take_reload() {
                    self.reloader.ask();
                }
                if let Some(table) = self.reloader.take() {
                    let count = self.take_up(table);
                    let jobs = if count == 1 { "job" } else { "jobs" };
                    say(format_args!("read {} again: {count} {jobs}", self.source));
                    unrefused.clear();
                }
                self.removed.retire(&mut self.scheduler)?;
                look_at = Moment::now() + LOOK_INTERVAL;
            }
            if let Some(Event::Failed(job, error)) = self.scheduler.turn_by(look_at)
                && !error.is_transient
            {
                let is_last = unrefused.remove(&job.name) && unrefused.is_empty();
                if is_last || error.sqlstate.is_none() || error.is_undefined_function() {
                    return Err(error.into());
                }
                say(format_args!(
                    "cannot claim \"{}\": {}",
                    job.name, error.message
                ));
            }
        }
        Ok(0)
    }

    /// Serves the table's jobs from now on, and returns how many they are.
    fn take_up(&mut self, table: Table) -> usize {
        let scheduled = table.into_iter().filter(|entry| entry.times.is_some());
        let jobs = Vec::from_iter(scheduled.map(|entry| entry.job));
        let count = jobs.len();
        (self.removed).keep_only(jobs.iter().map(|job| job.name.clone()).collect());
        self.scheduler.replace_jobs(jobs);
        count
    }
}
