//! Seeing the scheduled jobs, and pausing, triggering and cancelling them.

use std::cell::Cell;
use std::rc::Rc;

use beehive_rules::jobs::control::{self, Denied, Order};
use beehive_rules::jobs::{History, Overview};
use beehive_rules::limits;

use super::Allowed::{At, OnLockAt};
use super::admin::FORCE_PATIENCE;
use super::args::Args;
use super::schedules::read_moment;
use super::views::view;
use crate::engine::access::Level;
use crate::engine::{Call, StoredHistory};
use crate::error::Result;
use crate::identity;
use crate::pg::function::export;
use crate::pg::time;
use crate::pg::value::Value;
use crate::settings::{DEFAULT_LEASE, RETENTION};

export!(
    super::serve;
    OnLockAt(Level::Admin) => [job_pause, job_resume, job_trigger, job_cancel],
    OnLockAt(Level::User) => [job_retire],
    At(Level::Monitor) => [schedules, job_triggered],
);

fn job_pause(args: &mut Args) -> Result<bool> {
    let job = args.word("job")?;
    let reason = args.text("reason", limits::DESCRIPTION_CHARACTERS)?;
    carry_out(&job, reason, |history, order| {
        control::pause(history, order)
    })
}

fn job_resume(args: &mut Args) -> Result<bool> {
    let job = args.word("job")?;
    carry_out(&job, None, |history, order| control::resume(history, order))
}

fn job_retire(args: &mut Args) -> Result<bool> {
    let job = args.word("job")?;
    carry_out(&job, None, |history, order| control::retire(history, order))
}

fn job_trigger(args: &mut Args) -> Result<String> {
    let job = args.word("job")?;
    let run = read_moment(args, "scheduled_at")?;
    let name = carry_out(&job, None, |history, order| {
        control::trigger(history, order, run, RETENTION.duration())
    })?;
    Ok(name.to_string())
}

fn job_cancel(args: &mut Args) -> Result<i64> {
    let job = args.word("job")?;
    let reason = args.text("reason", limits::DESCRIPTION_CHARACTERS)?;
    let recalled = Cell::new(0);
    carry_out(&job, reason, |history, order| {
        control::cancel(history, order, &recalled)
    })?;
    Ok(recalled.get())
}

fn carry_out<T>(
    job: &Rc<str>,
    reason: Option<Rc<str>>,
    rule: impl Fn(&StoredHistory, &Order) -> Result<T, Denied>,
) -> Result<T> {
    let order = Order {
        by: identity::this_connection(),
        reason,
        allowance: DEFAULT_LEASE.duration(),
    };
    Call::writing(|call| {
        call.reason = order.reason.clone();
        call.evicts = false;
        call.change_history(job, &order.by, FORCE_PATIENCE, |it| rule(it, &order))
    })
}

fn job_triggered(_: &mut Args) -> Result<Value<'static>> {
    let jobs = Call::reading(|call| Ok(call.triggered_jobs()))?;
    Ok(Value::Texts(jobs.iter().map(Rc::to_string).collect()))
}

fn schedules(args: &mut Args) -> Result<()> {
    view(args, |call, rows| {
        call.with_each_history(|history| {
            let Some(job) = Overview::of(history) else {
                return;
            };
            let declared = &job.declaration;
            let (last_run_at, last_state) = job.last_run.unzip();
            let moment = |at: Option<_>| at.map(Value::Timestamp).into();
            rows.push(&[
                history.job().into(),
                declared.schedule.text.as_deref().into(),
                (*declared.schedule.zone).into(),
                job.state().into(),
                moment(job.next_at),
                moment(last_run_at),
                last_state.map(|state| state.word()).into(),
                moment(job.last_success_at),
                Value::Timestamp(declared.seen.claimed_at),
                reason(&job).as_deref().into(),
                declared.source.as_deref().into(),
            ]);
        });
    })
}

/// Why the job does not run as its schedule says.
pub(super) fn reason(job: &Overview) -> Option<String> {
    if let Some(pause) = &job.declaration.pause {
        return pause.reason.as_deref().map(str::to_owned);
    }
    let overdue = job.overdue.map(|run| {
        let cause = match job.is_running {
            true => "an earlier attempt is still running",
            false => "no host has begun it",
        };
        format!("a run was due at {}, and {cause}", time::format(run))
    });
    overdue.or_else(|| {
        let until = time::format(job.claimed_ahead?);
        Some(format!(
            "a claim has skipped ahead to {until}, so no earlier run begins"
        ))
    })
}
