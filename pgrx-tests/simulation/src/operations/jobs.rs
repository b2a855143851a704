//! Starting, extending and ending jobs.

use std::rc::Rc;

use beehive_rules::jobs::hold::{self, Ending, JobOptions};
use beehive_rules::jobs::period::Period;
use beehive_rules::{Micros, TokenCheck};
use fastrand::Rng;

use super::{Operation, draw_lease, draw_lock, holds, schedules};
use crate::beliefs::written_hold;
use crate::view::View;
use crate::world::{Name, Who, World};

#[derive(Clone, Copy, Debug)]
pub enum JobCall {
    Start {
        lock: Name,
        is_permanent: bool,
        retention: Micros,
        lease: Option<Micros>,
        timeout: Option<Micros>,
    },
    Finish(Name),
    Fail(Name),
    Interrupt(Name),
    /// With a new retention and a new minimum hold.
    Extend(Name, Option<Micros>, Option<Micros>),
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let lock = draw_lock(rng, world);
    let mut duration = || rng.bool().then(|| draw_lease(rng));
    let extend = JobCall::Extend(lock, duration(), duration());
    match rng.u8(..8) {
        0 | 1 => return Rc::new(JobCall::Finish(lock)),
        2 => return Rc::new(JobCall::Fail(lock)),
        3 => return Rc::new(extend),
        _ => {}
    }
    Rc::new(JobCall::Start {
        lock,
        is_permanent: rng.bool(),
        retention: draw_lease(rng),
        lease: rng.bool().then(|| draw_lease(rng)),
        timeout: rng.bool().then(|| draw_lease(rng)),
    })
}

impl Operation for JobCall {
    fn apply(&self, world: &mut World, who: Who) {
        let caller = world.holder(who);
        match *self {
            Self::Start {
                lock,
                is_permanent,
                retention,
                lease,
                timeout,
            } => {
                let options = JobOptions {
                    name: lock.into(),
                    kind: hold::started_kind(is_permanent, Some(retention), 0, &Period::default()),
                    lease,
                    hold_at_least: 0,
                    attempt: 1,
                    timeout,
                };
                let terms = hold::terms(caller, options);
                holds::take(world, who, lock, terms, false);
            }
            Self::Finish(name) => end(world, who, name, Ending::Success),
            Self::Fail(name) => end(world, who, name, Ending::Failure),
            Self::Interrupt(name) => end(world, who, name, Ending::Interruption),
            Self::Extend(name, ..) if !world.may_confirm(who, name) => {}
            Self::Extend(name, retention, at_least) => {
                let extend = |lock: &View| hold::extend(lock, &caller, retention, at_least);
                if let Ok(plan) = world.call(who, name, extend)
                    && let Some(end) = plan.answer
                {
                    world.tell(who, name, &plan, Some(end - world.clock.now.wall));
                    world.happened.push("job extended");
                }
            }
        }
    }
}

fn end(world: &mut World, who: Who, name: Name, how: Ending) {
    let caller = world.holder(who);
    let end = |lock: &View| hold::end(lock, &caller, TokenCheck::Unchecked, how);
    let Ok(plan) = world.call(who, name, end) else {
        return;
    };
    if let Some(hold) = plan
        .answer
        .as_ref()
        .filter(|it| world.attempts.contains(&it.token))
    {
        return schedules::record_end(world, who, name, hold, how);
    }
    // A promoted standby may have missed the end of this hold, and a grant after that.
    let record = written_hold(&plan).filter(|_| world.clock.quiet_until().is_none());
    if let Some(job) = record
        .filter(|it| it.is_finished())
        .and_then(|it| it.job.as_deref())
    {
        // The client counts on nobody running the job again for as long as its record is kept.
        let end = job.started.steady + job.kept_for;
        world.tell(who, name, &plan, Some(end - world.now()));
        world.happened.push("job recorded");
    }
}
