//! Jobs: exclusive holds that refuse their own holder, and may outlast their work.

use std::rc::Rc;

use crate::acquire::{IfHeld, Terms};
use crate::claims::Claims;
use crate::durability::Flush;
use crate::period::Period;
use crate::release::{released, vacate};
use crate::time::{DAY, HOUR, Micros};
use crate::{Change, Decision, Holder, Job, Lock, Plan, Refusal};

/// The arguments of `beehive_job_start` that shape the hold.
pub struct Options {
    pub name: Rc<str>,
    pub is_permanent: bool,
    pub retention: Option<Micros>,
    pub lease: Option<Micros>,
    pub hold_at_least: Micros,
}

/// The terms on which to acquire the job's lock.
pub fn terms(holder: Holder, options: Options, period: &Period) -> Terms {
    let retention = match (options.is_permanent, options.retention) {
        (false, given) => given.unwrap_or(4 * HOUR).max(options.hold_at_least),
        (true, Some(given)) if !period.is_binding => given,
        (true, given) => given.unwrap_or(30 * DAY).max(period.longest),
    };
    let job = Job {
        name: options.name,
        is_permanent: options.is_permanent,
        is_leased: options.lease.is_some(),
        retention,
        kept_for: if options.is_permanent {
            retention
        } else {
            options.hold_at_least
        },
        ..Job::default()
    };
    Terms {
        if_held: IfHeld::Refuse,
        job: Some(job),
        ..Terms::exclusive(holder, options.lease, retention)
    }
}

/// Frees the lock, or keeps it as a record. Answers whether it was the caller's.
pub fn finish(lock: &impl Lock, caller: &Holder) -> Decision<bool> {
    let claims = Claims::of(lock, caller).in_turn(lock)?;
    let hold = match claims.hold {
        Some(hold) if hold.is_finished() => return Ok(Plan::answer(true)),
        Some(hold) => hold,
        None if claims.has_namesake => return Err(Refusal::OtherRole.into()),
        None => return Ok(Plan::answer(false)),
    };
    let clock = lock.clock();
    let stays = |job: &&Job| clock.steady(job.started) + job.kept_for > clock.now.steady;
    let Some(job) = hold.job.as_deref().filter(stays) else {
        return Ok(released(true, vec![vacate(lock, hold)?]));
    };
    let mut new = hold.clone();
    new.job = Some(Rc::new(Job {
        finished_at: Some(clock.now.wall),
        ..job.clone()
    }));
    // Were this lost, the job would run again.
    let changes = vec![Change::amend(hold, new)];
    Ok(Plan::new(true, changes, Flush::Required))
}
