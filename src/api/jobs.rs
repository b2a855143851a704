//! Jobs that run once.

use std::rc::Rc;

use beehive_rules::jobs::job::{self, Ending, Options};
use beehive_rules::jobs::period::{self, Period};
use beehive_rules::jobs::schedule::{ending, parse_run_name};
use beehive_rules::limits::{self, BadArgument, Checked};
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Holder, Lock, TokenCheck};

use super::args::{self, Args};
use super::schedules::{offsets_of, read_zone};
use crate::engine::access::Level;
use crate::engine::{Call, Patience};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;
use crate::pg::{text, time};
use crate::store::{self, StoredLock};

export!(super::serve; super::Allowed::OnLockAt(Level::User) => [job_start, job_finish, job_fail, job_extend]);

fn job_start(args: &mut Args) -> Result<Option<String>> {
    let (job, caller) = (args.subject_named("job")?, args.node()?);
    let (is_permanent, period) = (args.required("permanent")?, read_period(args)?);
    let name = Rc::from(format!("{job}{}", period.suffix));
    let name = args::within("job with its period", name, limits::NAME_CHARACTERS)?;
    let options = Options {
        name: job.clone(),
        is_permanent,
        retention: args.positive("retention")?,
        lease: args.lease()?,
        hold_at_least: args.not_negative("hold_at_least")?.unwrap_or(0),
    };
    let terms = job::terms(caller, options, &period);
    let attempts = match args.required::<i32>("retries")? {
        ..-1 => Err(BadArgument::new(
            "retries must be 0 or more, or -1 for no limit",
        ))?,
        -1 => u64::MAX,
        retries => u64::from(retries.unsigned_abs()) + 1,
    };
    let (first_delay, retry_delay) = (args.duration("first_delay")?, args.duration("retry_delay")?);
    let (wait, annotation) = (args.wait(), args.description()?);

    Call::writing(|call| {
        call.annotation = annotation;
        for attempt in 0..attempts {
            call.pause(if attempt == 0 {
                first_delay
            } else {
                retry_delay.max(MILLISECOND)
            });
            if call
                .take(&name, &terms, Patience::of(wait))?
                .token()
                .is_some()
            {
                if is_permanent {
                    record_start(call, &job, &name);
                }
                return Ok(Some(name.to_string()));
            }
            if attempt > 0 {
                store::refuse_to_hold_up_maintenance()?;
            }
        }
        Ok(None)
    })
}

fn record_start(call: &Call, job: &str, name: &str) {
    if let Some(hold) = call.with_lock(name, |lock| lock.settled_exclusive_hold()) {
        call.with_history(job, |history| ending::record_start(history, name, &hold));
    }
}

/// `date_format`, `every`, `at` and `time_zone`.
fn read_period(args: &mut Args) -> Checked<Period> {
    let pattern = args.text("date_format", limits::NAME_CHARACTERS)?;
    let (every, at) = (args.optional(), args.optional().unwrap_or_else(time::wall));
    let local = period::local_time(at, offsets_of(&read_zone(args)?)(at))?;
    let period = match (pattern, every) {
        (None, None) => Ok(Period::default()),
        (Some(pattern), None) => period::formatted(&pattern, local),
        (None, Some(every)) => period::every(every, local),
        (Some(_), Some(_)) => {
            Err(BadArgument::new("date_format and every cannot both be given").hint("Choose one."))
        }
    };
    Ok(period?.seen_ahead(at - time::wall()))
}

fn job_finish(args: &mut Args) -> Result<bool> {
    let (name, caller, token) = (args.name()?, args.node()?, args.token());
    Call::writing(|call| {
        let has_succeeded = |call: &Call, (job, run)| {
            call.with_history(job, |it| {
                ending::confirm_success(it, run, &caller.node, token)
            })
        };
        Ok(end(call, &name, &caller, token, Ending::Success)?
            || parse_run_name(&name).is_some_and(|run| has_succeeded(call, run)))
    })
}

fn job_fail(args: &mut Args) -> Result<bool> {
    let (name, caller, token) = (args.name()?, args.node()?, args.token());
    // Refusing a long stack trace would leave the failure unrecorded, so it is cut instead.
    let error = args.text("error", limits::ERROR_CHARACTERS)?;
    let cut = |error: Rc<str>| text::first_characters(&error, limits::DESCRIPTION_CHARACTERS);
    Call::writing(|call| {
        call.error = error.map(cut).map(Rc::from);
        end(call, &name, &caller, token, Ending::Failure)
    })
}

/// Ends the caller's attempt and records how. Answers whether the lock was the caller's.
fn end(
    call: &mut Call,
    name: &str,
    caller: &Holder,
    token: TokenCheck,
    how: Ending,
) -> Result<bool> {
    let hold = call.decide(name, caller, |lock| {
        job::end(lock, name, caller, token, how)
    })?;
    if let Some(hold) = hold
        .as_ref()
        .filter(|it| ending::is_recorded(name, it, how))
        && let Some(job) = &hold.job
    {
        call.with_history(&job.name, |it| ending::record_end(it, name, hold, how));
    }
    Ok(hold.is_some())
}

fn job_extend(args: &mut Args) -> Result<Option<Value<'static>>> {
    let (name, caller, retention) = (args.name()?, args.node()?, args.positive("retention")?);
    let at_least = args.not_negative("hold_at_least")?;
    let extend = |lock: &StoredLock| job::extend(lock, &caller, retention, at_least);
    let end = Call::writing(|call| call.decide(&name, &caller, extend))?;
    Ok(end.map(Value::Timestamp))
}
