//! `beehive cron`: the scheduler, with one job.

mod once;

use crate::database::Database;
use crate::exit::Outcome;
use crate::options::Cron;
use crate::process::program::{Output, Program};
use crate::process::signals::Signals;
use crate::scheduler::{Event, Job, Scheduler};

pub fn cron(options: &Cron) -> Outcome {
    let common = &options.common;
    let job = Job {
        name: options.job.clone(),
        schedule: options.schedule.clone(),
        policy: options.policy.clone(),
        lease: common.lease,
        source: None,
        due_at: None,
        program: Program {
            drain: options.drain,
            ..Program::new(&common.command, Output::KeepTail)
        },
    };
    let database = Database::new(common.dbname.as_deref(), common.lease)?;
    let mut scheduler = Scheduler::new(database, Signals::listen()?)?;
    let outcome = match options.once {
        true => once::serve(&mut scheduler, job),
        false => serve(&mut scheduler, job),
    };
    scheduler.leave();
    outcome
}

fn serve(scheduler: &mut Scheduler, job: Job) -> Outcome {
    scheduler.replace_jobs(vec![job]);
    while !scheduler.is_done() {
        if let Some(Event::Failed(_, error)) = scheduler.turn()
            && !error.is_transient
        {
            return Err(error.into());
        }
    }
    Ok(0)
}
