//! Claiming the scheduled job, controlling it, and cleaning its history.

use std::cell::Cell;
use std::rc::Rc;

use beehive_rules::jobs::claim::{self, Claim};
use beehive_rules::jobs::control::{self, Order};
use beehive_rules::jobs::hold::Ending;
use beehive_rules::jobs::{self, ALL_TIME, History, Pacing, Section, cleanup, recording};
use beehive_rules::time::SECOND;
use beehive_rules::{Entry, Flush, Micros};
use fastrand::Rng;

use super::admin::RETENTION;
use super::jobs::JobCall;
use super::{Operation, draw_lease, pick};
use crate::beliefs::Effect;
use crate::history::{JobView, MAX_ATTEMPTS, OTHER_SCHEDULE, RUNS, SCHEDULE, moment_of};
use crate::promises::Promise;
use crate::world::{Name, Who, World, xid};

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Claim {
        schedule: &'static str,
        lease: Micros,
        timeout: Option<Micros>,
        pacing: Pacing,
        at: Option<Micros>,
    },
    CleanUp,
}

/// An administrator's call.
#[derive(Clone, Copy, Debug)]
pub enum Intervention {
    Pause,
    Resume,
    Trigger(Name),
    Cancel,
}

pub const PROMPT: Pacing = Pacing {
    max_attempts: MAX_ATTEMPTS,
    backoff: 0,
    catch_up: 30 * SECOND,
    backfill: false,
    overlap: false,
};

/// Only for a world whose locks are those of the job's runs.
pub fn draw(rng: &mut Rng, world: &World, who: Who) -> Rc<dyn Operation> {
    let mut own = (world.beliefs.iter()).filter(|belief| belief.holder == world.holder(who));
    match (
        rng.u8(..24),
        own.rfind(|it| world.attempts.contains(&it.token)),
    ) {
        (0..2, _) => Rc::new(Schedule::CleanUp),
        (2, _) => Rc::new(pick(
            rng,
            &[
                Intervention::Pause,
                Intervention::Resume,
                Intervention::Resume,
            ],
        )),
        (3, _) => Rc::new(Intervention::Cancel),
        (4..6, _) => Rc::new(Intervention::Trigger(pick(rng, RUNS))),
        (6..12, Some(attempt)) => Rc::new(JobCall::Finish(attempt.lock)),
        (12..17, Some(attempt)) => Rc::new(JobCall::Fail(attempt.lock)),
        (17..19, Some(attempt)) => Rc::new(JobCall::Interrupt(attempt.lock)),
        _ => Rc::new(Schedule::Claim {
            schedule: if rng.u8(..30) == 0 {
                OTHER_SCHEDULE
            } else {
                SCHEDULE
            },
            lease: draw_lease(rng),
            timeout: (rng.u8(..4) == 0).then(|| draw_lease(rng)),
            pacing: Pacing {
                backoff: pick(rng, &[0, SECOND, 10 * SECOND]),
                catch_up: pick(rng, &[2, 10, 60]) * SECOND,
                backfill: rng.bool(),
                overlap: rng.u8(..4) == 0,
                ..PROMPT
            },
            at: None,
        }),
    }
}

impl Operation for Intervention {
    fn apply(&self, world: &mut World, who: Who) {
        let order = Order {
            by: world.holder(who),
            reason: None,
            allowance: SECOND,
        };
        let history = JobView::new(world, who, Flush::Required);
        // An order that is denied is like one that was never given, but for what a cancel has recalled.
        let _ = match *self {
            Self::Pause => control::pause(&history, &order).map(drop),
            Self::Resume => control::resume(&history, &order).map(drop),
            Self::Trigger(run) => {
                control::trigger(&history, &order, Some(moment_of(run)), RETENTION).map(drop)
            }
            Self::Cancel => control::cancel(&history, &order, &Cell::new(0)),
        };
    }
}

impl Operation for Schedule {
    fn apply(&self, world: &mut World, who: Who) {
        let Self::Claim {
            schedule,
            lease,
            timeout,
            pacing,
            at,
        } = *self
        else {
            let history = JobView::new(world, who, Flush::Optional);
            let all = || {
                Section::ALL
                    .into_iter()
                    .flat_map(|it| history.records(it, ALL_TIME))
            };
            for seen in Vec::from_iter(all()) {
                if all().any(|record| record == seen) {
                    cleanup::remove(&history, seen, RETENTION);
                }
            }
            return;
        };
        let claim = Claim {
            caller: world.holder(who),
            schedule: jobs::Schedule {
                text: Some(schedule.into()),
                zone: "UTC".into(),
            },
            cron: jobs::Cron::parse(schedule).ok(),
            source: None,
            lease,
            timeout,
            reaches_back: true,
            pacing,
            at,
        };
        let own = world.backlog.take_if(|(client, _)| *client == who);
        let mut backlog = own.map(|(_, backlog)| backlog).unwrap_or_default();
        let answer = claim::claim(
            &JobView::new(world, who, Flush::Required),
            &claim,
            &mut backlog,
        );
        if backlog.reads_saved() > 0 {
            world.backlog = Some((who, backlog));
        }
        let Some((_, attempt)) = answer.granted else {
            return;
        };
        let has_succeeded = world.succeeded.contains(&*attempt.lock);
        world.require(!has_succeeded, Promise::RunOnce, || {
            format!("{attempt:?} is granted after the run has succeeded")
        });
        // An expired or uncommitted hold counts too, since its holder may yet come to rely on it.
        let rows = world.table.tuples().iter();
        let rows = rows.filter(|row| row.deleter.is_none_or(|by| by.xid != xid(who)));
        let mut holds = (rows.map(|row| &row.entry)).filter(|it| it.is_hold() && !it.is_finished());
        let running = holds.find(|it| world.attempts.contains(&it.token)).cloned();
        world.require(
            running.is_none() || pacing.overlap,
            Promise::NoOverlap,
            || format!("{attempt:?} is granted beside {running:?}"),
        );
        world.attempts.insert(attempt.token);
    }
}

/// The engine's second step after the hold of a claimed attempt has ended.
pub fn record_end(world: &mut World, who: Who, name: Name, hold: &Entry, how: Ending) {
    if recording::job_to_record(hold, how).is_some() {
        let history = JobView::new(world, who, Flush::Required);
        let is_as_told = recording::record_end(&history, name, hold, how, None);
        // What stays of the hold is a record, under which nobody works.
        world.forget(|belief| belief.token == hold.token);
        if how == Ending::Success && is_as_told {
            world.on_commit(who, Effect::Succeeded(name));
        }
    }
}
