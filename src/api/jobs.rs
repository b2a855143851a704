//! Jobs that run once.

use std::rc::Rc;

use beehive_rules::jobs::hold::{self, Ending, JobOptions};
use beehive_rules::jobs::period::{self, Period};
use beehive_rules::limits::{self, BadArgument, Checked};

use super::args::{self, Args};
use super::schedules::read_zone;
use crate::engine::access::Level;
use crate::engine::{Call, Tries};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;
use crate::pg::{text, time};
use crate::store::StoredLock;

export!(super::serve; super::Allowed::OnLockAt(Level::User) => [job_start, job_finish, job_fail, job_extend]);

fn job_start(args: &mut Args) -> Result<Option<String>> {
    let job = args.subject_named("job")?;
    let caller = args.node()?;
    let is_permanent = args.required("permanent")?;
    let period = read_period(args)?;
    let name = Rc::from(format!("{job}{}", period.suffix));
    let name = args::within("job with its period", name, limits::NAME_CHARACTERS)?;
    let retention = args.positive("retention")?;
    let lease = args.lease()?;
    let hold_at_least = args.not_negative("hold_at_least")?.unwrap_or(0);
    let options = JobOptions {
        name: job,
        kind: hold::started_kind(is_permanent, retention, hold_at_least, &period),
        lease,
        hold_at_least,
        attempt: 1,
        timeout: None,
    };
    let terms = hold::terms(caller, options);
    let tries = read_tries(args)?;
    let annotation = args.description()?;
    Call::writing(|call| {
        call.annotation = annotation;
        let is_started = call.start_job(&name, &terms, &tries)?;
        Ok(is_started.then(|| name.to_string()))
    })
}

fn read_tries(args: &mut Args) -> Checked<Tries> {
    let count = match args.required::<i32>("retries")? {
        ..-1 => {
            return Err(BadArgument::new(
                "retries must be 0 or more, or -1 for no limit",
            ));
        }
        -1 => u64::MAX,
        retries => u64::from(retries.unsigned_abs()) + 1,
    };
    Ok(Tries {
        count,
        first_delay: args.duration("first_delay")?,
        retry_delay: args.duration("retry_delay")?,
        wait: args.wait(),
    })
}

/// `date_format`, `every`, `at` and `time_zone`.
fn read_period(args: &mut Args) -> Checked<Period> {
    let pattern = args.text("date_format", limits::NAME_CHARACTERS)?;
    let every = args.optional("every");
    let at = args.optional("at").unwrap_or_else(time::wall);
    let local = period::local_time(at, time::utc_offset(&read_zone(args)?, at))?;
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
    let name = args.name()?;
    let caller = args.node()?;
    let token = args.token();
    Call::writing(|call| call.end_job(&name, &caller, token, Ending::Success, None))
}

fn job_fail(args: &mut Args) -> Result<bool> {
    let name = args.name()?;
    let caller = args.node()?;
    let token = args.token();
    // Refusing a long stack trace would leave the failure unrecorded, so it is cut instead.
    let error = args.text("error", limits::ERROR_CHARACTERS)?;
    let cut = |error: Rc<str>| text::first_characters(&error, limits::DESCRIPTION_CHARACTERS);
    let error = error.map(cut).map(Rc::from);
    let ending = match args.required("interrupted")? {
        true => Ending::Interruption,
        false => Ending::Failure,
    };
    Call::writing(|call| call.end_job(&name, &caller, token, ending, error))
}

fn job_extend(args: &mut Args) -> Result<Option<Value<'static>>> {
    let name = args.name()?;
    let caller = args.node()?;
    let retention = args.positive("retention")?;
    let at_least = args.not_negative("hold_at_least")?;
    let extend = |lock: &StoredLock| hold::extend(lock, &caller, retention, at_least);
    let end = Call::writing(|call| call.decide(&name, &caller, extend))?;
    Ok(end.map(Value::Timestamp))
}
