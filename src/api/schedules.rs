//! Jobs that run by a schedule, and the functions behind `beehive_job_runs`.

use std::rc::Rc;

use beehive_rules::jobs::claim::Claim;
use beehive_rules::jobs::{self, Cron, Pacing, RUN_SUFFIX_CHARACTERS, Schedule, Timetable, period};
use beehive_rules::limits::{self, BadArgument, Checked};
use beehive_rules::time::HOUR;
use beehive_rules::{Micros, Quoted};

use super::Allowed::{At, OnLockAt};
use super::args::{self, Args};
use crate::engine::Call;
use crate::engine::access::Level;
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::value::Value;
use crate::pg::{backend, time};
use crate::settings::DEFAULT_LEASE;
use crate::store::job_runs;

export!(
    super::serve;
    OnLockAt(Level::User) => [job_claim],
    OnLockAt(Level::Admin) => [job_forget],
    At(Level::Monitor) => [job_times, may_read, attempt_state],
);

const MINUS_INFINITY: Micros = Micros::MIN;

fn job_claim(args: &mut Args) -> Result<()> {
    let longest = limits::NAME_CHARACTERS - RUN_SUFFIX_CHARACTERS;
    let job = args::within("job", args.subject_named("job")?, longest)?;
    let (schedule, cron) = read_schedule(args)?;
    let caller = args.node()?;
    let catch_up = args.not_negative("catch_up")?;
    let at = match (&schedule.text, args.optional::<Micros>("at")) {
        (None, None) => {
            let hint = "Give a schedule, or in at the moment of the run that your own scheduler says is due.";
            return Err(args::is_null("schedule").hint(hint).into());
        }
        (None, Some(MINUS_INFINITY)) => None,
        (_, at) => within_calendar("at", at)?,
    };
    let claim = Claim {
        caller,
        schedule,
        cron,
        source: args.text("source", limits::NAME_CHARACTERS)?,
        lease: args.lease()?.unwrap_or_else(|| DEFAULT_LEASE.duration()),
        timeout: args.positive("timeout")?,
        pacing: read_pacing(args, catch_up)?,
        reaches_back: catch_up.is_some(),
        at,
    };
    let answer = Call::writing(|call| Ok(call.claim(&job, &claim)))?;
    let (run, attempt) = answer.granted.as_ref().map(|(run, it)| (*run, it)).unzip();
    args.rows().push(&[
        attempt.map(|attempt| &*attempt.lock).into(),
        attempt.map(|attempt| attempt.token).into(),
        run.map(Value::Timestamp).into(),
        attempt.map(|attempt| attempt.number).into(),
        Value::Timestamp(answer.next_at),
        answer.is_due.into(),
    ]);
    Ok(())
}

fn job_times(args: &mut Args) -> Result<()> {
    let (Schedule { zone, .. }, cron) = read_schedule(args)?;
    let cron = cron.ok_or_else(|| args::is_null("schedule"))?;
    let after = read_moment(args, "after")?.unwrap_or_else(time::wall);
    let count = usize::try_from(args.required::<i32>("count")?)
        .map_err(|_| BadArgument::new("count must not be negative"))?;
    limits::at_most("count", count, limits::LISTED_TIMES, "moments")?;
    let utc_offset = &|moment| time::utc_offset(&zone, moment);
    let rows = args.rows();
    for moment in (Timetable { cron, utc_offset })
        .all_after(after)
        .take(count)
    {
        backend::check_for_interrupts();
        rows.push(&[Value::Timestamp(moment)]);
    }
    Ok(())
}

fn job_forget(args: &mut Args) -> Result<bool> {
    let job = args.subject_named("job")?;
    Call::writing(|call| Ok(call.forget(&job)))
}

/// The level has been checked before this is called, which is all that the view needs.
fn may_read(_: &mut Args) -> Result<bool> {
    Ok(true)
}

fn attempt_state(args: &mut Args) -> Result<&'static str> {
    let job = args.word("job")?;
    let section = job_runs::section_numbered(args.required("section")?).unwrap_or_default();
    let at = job_runs::place_of(args.required("place")?);
    let token = args.required("token")?;
    Call::reading(|call| {
        Ok(call.with_history(&job, |it| jobs::state_of(it, section, at, token).word()))
    })
}

/// `schedule` and `time_zone`. A zone in front of the schedule replaces the default of `time_zone`.
fn read_schedule(args: &mut Args) -> Checked<(Schedule, Option<Cron>)> {
    let given = args.text("schedule", limits::DESCRIPTION_CHARACTERS)?;
    let (in_front, text) = given.as_deref().map(Cron::split_zone).unzip();
    let cron = text.map(Cron::parse).transpose()?;
    let mut zone = read_zone(args)?;
    if let Some(in_front) = in_front.flatten() {
        if *zone != *"UTC" && !zone.eq_ignore_ascii_case(in_front) {
            let (in_front, zone) = (Quoted(in_front), Quoted(&zone));
            let message = format!("schedule names the zone {in_front}, but time_zone is {zone}");
            return Err(BadArgument::new(message).hint("Give only one."));
        }
        zone = known_zone(in_front.into())?;
    }
    let text = text.map(Rc::from);
    Ok((Schedule { text, zone }, cron))
}

/// `time_zone`, which is the IANA name of a zone that the server knows.
pub(super) fn read_zone(args: &mut Args) -> Checked<Rc<str>> {
    known_zone(args.word("time_zone")?)
}

fn known_zone(zone: Rc<str>) -> Checked<Rc<str>> {
    if period::may_be_iana_zone(&zone) && time::is_known_zone(&zone) {
        Ok(zone)
    } else {
        Err(period::unknown_zone(&zone))
    }
}

pub(super) fn read_moment(args: &mut Args, what: &str) -> Checked<Option<Micros>> {
    within_calendar(what, args.optional(what))
}

fn within_calendar(what: &str, moment: Option<Micros>) -> Checked<Option<Micros>> {
    match moment {
        Some(moment) if period::local_time(moment, 0).is_err() => Err(BadArgument::new(format!(
            "{what} must be in the years 1 to 9999"
        ))),
        moment => Ok(moment),
    }
}

fn read_pacing(args: &mut Args, catch_up: Option<Micros>) -> Checked<Pacing> {
    let max_attempts = args.required("max_attempts")?;
    if max_attempts < 1 {
        return Err(BadArgument::new("max_attempts must be at least 1"));
    }
    Ok(Pacing {
        max_attempts,
        backoff: args.duration("backoff")?,
        catch_up: catch_up.unwrap_or(HOUR),
        backfill: args.required("backfill")?,
        overlap: args.required("overlap")?,
    })
}
