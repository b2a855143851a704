//! `beehive cron --once`: the runs that are due now, and their retries.

use std::time::Duration;

use crate::clock::Moment;
use crate::database::{Database, Error, Row, interval, text};
use crate::exit::{Outcome, say};
use crate::scheduler::{Ended, Event, Job, Scheduler};

/// The moment that decides which runs are due, the seconds until then, and the next run if none is
/// due within the `catch_up` of `$3`. That moment is now, unless a run is just ahead and none just
/// behind: then this host's clock is taken to be ahead of the server's.
const PLAN: &str = "
    SELECT to_json(due) #>> '{}', extract(epoch FROM due - now()),
           CASE WHEN oldest > due THEN to_json(oldest) #>> '{}' END
    FROM beehive_job_times($1, $2, now() - interval '10 s', 1) nearest,
         greatest(now(), CASE WHEN nearest < now() + interval '10 s' THEN nearest END) due,
         beehive_job_times($1, $2, due - coalesce($3, interval '1 h') - interval '1 s', 1) oldest";
/// Whether a host has begun a later attempt at the run than `$3`, and whether one is still to come.
/// None is once the pause of `$5` and the `catch_up` of `$6` are well past.
const FATE: &str = "
    SELECT max(attempt) > $3,
           count(attempt) FILTER (WHERE state <> 'interrupted') < $4
               AND NOT bool_or(state IN ('cancelled', 'skipped', 'succeeded'))
               AND extract(epoch FROM now() - coalesce(max(finished_at), now()))
                   < extract(epoch FROM coalesce($6, interval '1 h'))
                   + extract(epoch FROM $5::interval) * 2 ^ least($3 - 1, 64) + 5
               AND NOT EXISTS (SELECT FROM beehive_schedules WHERE job = $1 AND state = 'paused')
    FROM beehive_job_runs WHERE job = $1 AND scheduled_at = $2";

/// It can exit as soon as another host has taken the retry.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub fn serve(scheduler: &mut Scheduler, mut job: Job) -> Outcome {
    let mut patience = Patience {
        limit: job.lease.0,
        since: None,
    };
    let Some(plan) = plan(scheduler, &job, &mut patience)? else {
        return Ok(0);
    };
    // Later runs are not for it, or a slow command would keep it going for ever.
    job.due_at = plan.get(0);
    if job.due_at.is_none() {
        return Err(Error::mistake("the schedule has no more runs").into());
    }
    let wait = Duration::try_from_secs_f64(plan.get(1).unwrap_or_default());
    scheduler
        .signals
        .sleep_until(Moment::now() + wait.unwrap_or_default());

    let (name, mut next_run) = (job.name.clone(), plan.get::<String>(2));
    let mut failures = Failures::default();
    scheduler.replace_jobs(vec![job]);
    while !scheduler.is_done() {
        let awaits_retry = match scheduler.turn() {
            None => continue,
            Some(Event::Over(ended)) => {
                (next_run, patience.since) = (None, None);
                failures.note(*ended);
                continue;
            }
            Some(Event::Idle) => failures.await_retry(&mut scheduler.database),
            Some(Event::Failed(_, error)) => Err(error),
        };
        match awaits_retry {
            Ok(true) => patience.since = None,
            Ok(false) => {
                if let Some(next) = next_run {
                    say(format_args!(
                        "no run of \"{name}\" is due. The next is at {next}"
                    ));
                }
                break;
            }
            Err(error) => patience.bear(error)?,
        }
        scheduler.hasten(&name, Moment::now() + LONGEST_SLEEP);
    }
    Ok(failures.exit_code())
}

/// None if a signal has come first.
fn plan(
    scheduler: &mut Scheduler,
    job: &Job,
    patience: &mut Patience,
) -> Result<Option<Row>, Error> {
    let arguments = [
        text(&job.schedule),
        text(&job.policy.time_zone),
        job.policy.catch_up.and_then(interval),
    ];
    loop {
        match scheduler.database.call(PLAN, &arguments) {
            Ok(row) => {
                patience.since = None;
                return Ok(Some(row));
            }
            Err(error) => {
                if error.is_transient && patience.since.is_none() {
                    say(format_args!("trying again: {}", error.message));
                }
                patience.bear(error)?;
            }
        }
        if scheduler
            .signals
            .sleep_until(Moment::now() + LONGEST_SLEEP)
            .is_some()
        {
            return Ok(None);
        }
    }
}

/// Bears transient errors for a limited time.
struct Patience {
    limit: Duration,
    since: Option<Moment>,
}

impl Patience {
    fn bear(&mut self, error: Error) -> Result<(), Error> {
        let since = self.since.get_or_insert_with(Moment::now);
        match error.is_transient && since.elapsed() <= self.limit {
            true => Ok(()),
            false => Err(error),
        }
    }
}

/// The last attempt of each run that has not succeeded here.
#[derive(Default)]
struct Failures(Vec<Ended>);

impl Failures {
    fn note(&mut self, ended: Ended) {
        (self.0).retain(|it| it.attempt.scheduled_at != ended.attempt.scheduled_at);
        self.0.extend(ended.failure.is_some().then_some(ended));
    }

    /// Whether a run has an attempt left. Forgets those that another host has retried meanwhile,
    /// which are that host's to report.
    fn await_retry(&mut self, database: &mut Database) -> Result<bool, Error> {
        for index in (0..self.0.len()).rev() {
            let attempt = &self.0[index].attempt;
            let policy = &attempt.job.policy;
            let arguments = [
                text(&attempt.job.name),
                text(&attempt.scheduled_at),
                text(attempt.number),
                text(policy.max_attempts),
                interval(policy.backoff),
                policy.catch_up.and_then(interval),
            ];
            let fate = database.call(FATE, &arguments)?;
            if fate.is_true(0) {
                self.0.remove(index);
            } else if fate.is_true(1) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn exit_code(&self) -> u8 {
        let last = self.0.last().and_then(|it| it.failure.as_ref());
        last.map_or(0, |failure| failure.code)
    }
}
