//! An attempt's hold: an exclusive one that refuses its own holder, and may outlast its work.

use std::rc::Rc;

use super::period::Period;
use crate::failover::pause;
use crate::leases::stakes::Stakes;
use crate::leases::terms::{IfHeld, Terms};
use crate::leases::{release, renew};
use crate::liveness::{self, Liveness, recall};
use crate::time::{Clock, DAY, HOUR, Micros};
use crate::{
    Change, Decision, Entry, Holder, Job, JobKind, JobState, Lock, Outcome, Plan, Refusal, Renewal,
    Stop, TokenCheck,
};

/// What shapes an attempt's hold.
pub struct JobOptions {
    pub name: Rc<str>,
    pub kind: JobKind,
    pub lease: Option<Micros>,
    pub hold_at_least: Micros,
    /// The attempt's number, unless the hold that it takes over shows a greater one.
    pub attempt: i32,
    /// The hold is recalled by itself this long after its grant.
    pub timeout: Option<Micros>,
}

/// The kind of job that these arguments of `beehive_job_start` ask for.
pub fn started_kind(
    is_permanent: bool,
    retention: Option<Micros>,
    hold_at_least: Micros,
    period: &Period,
) -> JobKind {
    match (is_permanent, retention) {
        (false, given) => JobKind::Temporary {
            retention: given.unwrap_or(4 * HOUR).max(hold_at_least),
        },
        (true, Some(retention)) if !period.is_binding => JobKind::Permanent { retention },
        (true, given) => JobKind::Permanent {
            retention: given.unwrap_or(30 * DAY).max(period.longest),
        },
    }
}

/// The terms on which to acquire the job's lock. Without a lease, the hold lasts for the retention.
pub fn terms(holder: Holder, options: JobOptions) -> Terms {
    let job = Job {
        name: options.name,
        kind: options.kind,
        is_leased: options.lease.is_some(),
        attempt: options.attempt,
        timeout: options.timeout,
        kept_for: match options.kind {
            JobKind::Permanent { retention } => retention,
            JobKind::Temporary { .. } | JobKind::Scheduled => options.hold_at_least,
        },
        ..Job::default()
    };
    let exclusive = Terms::exclusive(holder, options.lease, job.retention());
    Terms {
        if_held: IfHeld::Refuse,
        job: Some(job),
        ..exclusive
    }
}

/// How a job's holder says that its attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Success,
    Failure,
    /// Its host has stopped it in order to shut down.
    Interruption,
}

/// Ends the caller's attempt on the lock. Answers with its hold as it was, or with none if
/// the lock is not the caller's.
pub fn end(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
    ending: Ending,
) -> Decision<Option<Entry>> {
    let hold = callers_hold(lock, caller, token)?;
    let Some(hold) = hold.filter(|hold| ending == Ending::Success || !hold.is_finished()) else {
        return Ok(Plan::answer(None));
    };
    let (outcome, change) = match record_after(lock.clock(), &hold, ending) {
        Some(record) => {
            if record.is_given_up() {
                release::wait_if_guarded(lock, &hold)?;
            }
            (Outcome::JobFinished, Change::amend(hold.clone(), record))
        }
        // A scheduled run has its record in the job's history, and its lock is not needed again.
        None if hold
            .job
            .as_ref()
            .is_some_and(|job| job.kind == JobKind::Scheduled) =>
        {
            release::wait_if_guarded(lock, &hold)?;
            (Outcome::Released, Change::Delete(hold.clone()))
        }
        None => (Outcome::Released, release::end(lock, hold.clone())?),
    };
    Ok(Plan::new(Some(hold), outcome, vec![change]))
}

/// What the hold becomes, if its row is to outlast the attempt.
fn record_after(clock: &Clock, hold: &Entry, ending: Ending) -> Option<Entry> {
    let job = hold.job.as_ref()?;
    match ending {
        // The caller is retrying, perhaps because the first commit never reached the synchronous
        // standby. Writing the record again makes this answer wait for the standby too.
        Ending::Success if hold.is_finished() => Some(hold.clone()),
        Ending::Success => (clock.steady(job.started) + job.kept_for > clock.now.steady)
            .then(|| hold.with_job_state(JobState::Finished { at: clock.now.wall })),
        Ending::Failure | Ending::Interruption => {
            job.is_permanent().then(|| hold.given_up(clock.now))
        }
    }
}

/// Gives the caller's running job a new end and a new minimum hold, both counted from now. Answers
/// with the end, on the wall clock, or with none if the job is not the caller's, is recalled or has
/// run out.
pub fn extend(
    lock: &impl Lock,
    caller: &Holder,
    retention: Option<Micros>,
    hold_at_least: Option<Micros>,
) -> Decision<Option<Micros>> {
    let clock = lock.clock();
    let is_running = |hold: &Entry| {
        !hold.is_finished()
            && !recall::is_recalled(clock, hold)
            && matches!(liveness::of(lock, hold), Liveness::Live(_))
    };
    let hold = callers_hold(lock, caller, TokenCheck::Unchecked)?;
    let Some(hold) = hold.filter(is_running) else {
        return Ok(Plan::answer(None));
    };
    pause::refuse_unless_carried(clock, &hold)?;
    let mut new = renew::restamped(clock, &hold, retention);
    new.job = hold.job.as_deref().map(|job| {
        let elapsed = clock.now.steady - clock.steady(job.started);
        let kept_for = match hold_at_least {
            // Shortening a permanent record would let the job run twice in its period.
            least if job.is_permanent() => {
                (job.kept_for).max(elapsed + new.lease.max(least.unwrap_or(0)))
            }
            Some(least) => elapsed + least,
            None => job.kept_for,
        };
        let retention = kept_for.max(elapsed + new.lease).max(1);
        let kind = match job.kind {
            JobKind::Temporary { .. } => JobKind::Temporary { retention },
            JobKind::Permanent { .. } => JobKind::Permanent { retention },
            JobKind::Scheduled => JobKind::Scheduled,
        };
        Rc::new(Job {
            kind,
            kept_for,
            ..job.clone()
        })
    });
    let mut plan = renew::renewal(clock, hold, new).map(Some);
    plan.outcome = Outcome::Renewed(Renewal::Rewrite);
    Ok(plan)
}

fn callers_hold(
    lock: &impl Lock,
    caller: &Holder,
    token: TokenCheck,
) -> Result<Option<Entry>, Stop> {
    let stakes = Stakes::of(lock, caller).once_settled(lock)?;
    if stakes.hold.is_none() && stakes.has_namesake {
        return Err(Refusal::OtherRole.into());
    }
    Ok(stakes.hold.filter(|hold| token.admits(hold.token)))
}
