//! Jobs that run once.

use std::rc::Rc;

use beehive_rules::Micros;
use beehive_rules::job::{self, Options};
use beehive_rules::limits::{self, BadArgument, Checked, Interval};
use beehive_rules::period::{self, Period};
use beehive_rules::time::MILLISECOND;

use super::args::{self, Args};
use crate::engine::access::Level;
use crate::engine::{Call, Patience};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::time;

export!(super::serve; super::Allowed::OnLockAt(Level::User) => [job_start, job_finish]);

fn job_start(args: &mut Args) -> Result<Option<String>> {
    let (job, caller) = (args.subject_named("job")?, args.node()?);
    let (is_permanent, period) = (args.required("permanent")?, read_period(args)?);
    let name = Rc::from(format!("{job}{}", period.suffix));
    let name = args::within("job with its period", name, limits::NAME_CHARACTERS)?;
    let options = Options {
        name: job,
        is_permanent,
        retention: args.positive("retention")?,
        lease: args.lease()?,
        hold_at_least: (args.optional::<Interval>().unwrap_or_default())
            .not_negative("hold_at_least")?,
    };
    let terms = job::terms(caller, options, &period);
    let attempts = match args.required::<i32>("retries")? {
        ..-1 => Err(BadArgument::new(
            "retries must be 0 or more, or -1 for no limit",
        ))?,
        -1 => u64::MAX,
        retries => u64::from(retries.unsigned_abs()) + 1,
    };
    let (first_delay, retry_delay) = (delay(args, "first_delay")?, delay(args, "retry_delay")?);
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
                return Ok(Some(name.to_string()));
            }
        }
        Ok(None)
    })
}

fn delay(args: &mut Args, what: &str) -> Checked<Micros> {
    args.required::<Interval>(what)?.not_negative(what)
}

/// `date_format`, `every`, `at` and `time_zone`.
fn read_period(args: &mut Args) -> Checked<Period> {
    let pattern = args.text("date_format", limits::NAME_CHARACTERS)?;
    let (every, at) = (args.optional(), args.optional().unwrap_or_else(time::wall));
    let zone = args.word("time_zone")?;
    let offset = period::may_be_iana_zone(&zone).then(|| time::utc_offset(&zone, at));
    let offset = offset
        .flatten()
        .ok_or_else(|| period::unknown_zone(&zone))?;
    let local = period::local_time(at, offset)?;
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
    let (name, caller) = (args.name()?, args.node()?);
    Call::writing(|call| call.decide(&name, &caller, |lock| job::finish(lock, &caller)))
}
