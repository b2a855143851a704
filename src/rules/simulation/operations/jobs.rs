//! Starting and finishing jobs.

use std::rc::Rc;

use fastrand::Rng;

use super::{Operation, draw_lease, draw_lock, holds};
use crate::job::{self, Ending, Options};
use crate::period::Period;
use crate::simulation::beliefs::written_hold;
use crate::simulation::world::{Name, Who, World};
use crate::{Micros, Outcome, TokenCheck};

#[derive(Clone, Copy, Debug)]
pub enum JobCall {
    Start {
        lock: Name,
        is_permanent: bool,
        retention: Micros,
        lease: Option<Micros>,
    },
    Finish(Name),
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let lock = draw_lock(rng, world);
    if rng.bool() {
        return Rc::new(JobCall::Finish(lock));
    }
    Rc::new(JobCall::Start {
        lock,
        is_permanent: rng.bool(),
        retention: draw_lease(rng),
        lease: rng.bool().then(|| draw_lease(rng)),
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
            } => {
                let options = Options {
                    name: lock.into(),
                    is_permanent,
                    retention: Some(retention),
                    lease,
                    hold_at_least: 0,
                };
                let terms = job::terms(caller, options, &Period::default());
                holds::take(world, who, lock, terms, false);
            }
            Self::Finish(name) => {
                let decision = world.call(who, name, |lock| {
                    job::end(lock, name, &caller, TokenCheck::Unchecked, Ending::Success)
                });
                let Some(plan) = decision
                    .ok()
                    .filter(|it| it.outcome == Outcome::JobFinished)
                else {
                    return;
                };
                // A promoted standby may have missed the end of this hold, and a grant after that.
                if world.clock.quiet_until().is_some() {
                    return;
                }
                // The client counts on nobody running the job again within its retention.
                let job = written_hold(&plan).and_then(|record| record.job.as_deref());
                let end = job.map(|job| job.started.steady + job.retention);
                world.tell(who, name, &plan, end.map(|end| end - world.now()));
                world.happened.push("job recorded");
            }
        }
    }
}
