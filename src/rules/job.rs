//! Jobs: exclusive holds that refuse their own holder, and may outlast their work.

use std::rc::Rc;

use crate::acquire::{IfHeld, Terms};
use crate::claims::Claims;
use crate::period::Period;
use crate::time::{DAY, HOUR, Micros};
use crate::{Change, Decision, Holder, Job, JobState, Lock, Outcome, Plan, Refusal, release};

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

/// Frees the job's lock, or keeps the hold as the record that the job has run. Answers whether the
/// hold was the caller's.
pub fn finish(lock: &impl Lock, caller: &Holder) -> Decision<bool> {
    let claims = Claims::of(lock, caller).once_settled(lock)?;
    let hold = match claims.hold {
        Some(hold) => hold,
        None if claims.has_namesake => return Err(Refusal::OtherRole.into()),
        None => return Ok(Plan::answer(false)),
    };
    let clock = lock.clock();
    let stays = |job: &Job| clock.steady(job.started) + job.kept_for > clock.now.steady;
    let record = if hold.is_finished() {
        // The caller is retrying, perhaps because the first commit never reached the synchronous
        // standby. Writing the record again makes this answer wait for the standby too.
        hold.clone()
    } else if hold.job.as_deref().is_some_and(stays) {
        hold.with_job_state(JobState::Finished { at: clock.now.wall })
    } else {
        let changes = vec![release::end(lock, hold)?];
        return Ok(Plan::new(true, Outcome::Released, changes));
    };
    let changes = vec![Change::amend(hold, record)];
    Ok(Plan::new(true, Outcome::JobFinished, changes))
}
