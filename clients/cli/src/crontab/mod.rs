//! `beehive crontab`: the scheduler, with a job for each line of a file.
//!
//! `files` reads the bytes, `syntax` finds the lines in them, `names` names those, and `table` makes
//! jobs of them, with what `host` knows of users and zones.

mod check;
mod files;
mod host;
mod names;
mod removed;
mod syntax;
mod table;

use std::collections::HashSet;
use std::time::Duration;

use files::Watch;
use removed::Removed;
use table::{Loader, Table};

use crate::clock::Moment;
use crate::database::Database;
use crate::exit::{self, Failure, Outcome, say};
use crate::options::crontab::Crontab;
use crate::process::signals::Signals;
use crate::process::{detached, family, mail};
use crate::scheduler::{Event, Scheduler};

/// How often the file is looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub fn crontab(options: &Crontab) -> Outcome {
    let loader = Loader::new(options)?;
    let load = || (loader.load()).map_err(|mistakes| Failure::new(exit::FAILED, mistakes));
    if options.check {
        return check::print(&load()?);
    }
    let (signals, watch) = (Signals::listen_as_daemon()?, Watch::new(&options.file));
    let table = load()?;
    let database = Database::new(options.dbname.as_deref(), options.lease)?;
    for entry in table.iter().filter(|entry| entry.times.is_none()) {
        detached::start(&entry.job.program)?;
    }
    let mut daemon = Daemon {
        scheduler: Scheduler::new(database, signals)?,
        removed: Removed::new(&loader.source),
        loader,
        watch,
    };
    let outcome = daemon.serve(table);
    daemon.scheduler.leave();
    mail::await_last();
    outcome
}

struct Daemon<'a> {
    scheduler: Scheduler,
    loader: Loader<'a>,
    watch: Watch,
    removed: Removed,
}

impl Daemon<'_> {
    fn serve(&mut self, table: Table) -> Outcome {
        const UNDEFINED_FUNCTION: &str = "42883";
        let mut unrefused = self.take_up(table);
        let mut look_at = Moment::now();
        while !self.scheduler.signals.is_ending() {
            if look_at.has_passed() {
                family::collect_orphans();
                // Both are asked, so that one edit with a SIGHUP is one reload.
                if self.scheduler.signals.take_reload() | self.watch.has_changed() {
                    self.reload();
                    unrefused.clear();
                }
                self.removed.retire(&mut self.scheduler)?;
                look_at = Moment::now() + LOOK_INTERVAL;
            }
            if let Some(Event::Failed(job, error)) = self.scheduler.turn_by(look_at)
                && !error.is_transient
            {
                let is_last = unrefused.remove(&job.name) && unrefused.is_empty();
                if is_last || (error.sqlstate.as_deref()).is_none_or(|it| it == UNDEFINED_FUNCTION)
                {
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

    fn reload(&mut self) {
        self.watch.settle();
        let source = self.loader.source.clone();
        match self.loader.load() {
            Ok(table) => {
                let count = self.take_up(table).len();
                let jobs = if count == 1 { "job" } else { "jobs" };
                say(format_args!("read {source} again: {count} {jobs}"));
            }
            Err(mistakes) => say(format_args!(
                "{mistakes}\nbeehive: going on with the last good version of {source}"
            )),
        }
    }

    /// Serves the table's jobs from now on, and returns their names.
    fn take_up(&mut self, table: Table) -> HashSet<String> {
        let scheduled = table.into_iter().filter(|entry| entry.times.is_some());
        let jobs = Vec::from_iter(scheduled.map(|entry| entry.job));
        let names = HashSet::from_iter(jobs.iter().map(|job| job.name.clone()));
        self.removed.keep_only(names.clone());
        self.scheduler.replace_jobs(jobs);
        names
    }
}
