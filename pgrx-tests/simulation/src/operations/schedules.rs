//! Claiming the scheduled job, and cleaning its history.

use std::rc::Rc;

use beehive_rules::jobs::claim::{self, Claim};
use beehive_rules::jobs::hold::Ending;
use beehive_rules::jobs::{
    ALL_TIME, Cron, History, Pacing, Section, Timetable, cleanup, recording,
};
use beehive_rules::time::SECOND;
use beehive_rules::{Entry, Flush, Micros};
use fastrand::Rng;

use super::admin::RETENTION;
use super::jobs::JobCall;
use super::{Operation, draw_lease, pick};
use crate::beliefs::Effect;
use crate::history::{JobView, MAX_ATTEMPTS, SCHEDULE};
use crate::promises::Promise;
use crate::world::{Name, Who, World, xid};

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Claim {
        lease: Micros,
        pacing: Pacing,
        at: Option<Micros>,
    },
    CleanUp,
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
        rng.u8(..10),
        own.rfind(|it| world.attempts.contains(&it.token)),
    ) {
        (0, _) => Rc::new(Schedule::CleanUp),
        (1..4, Some(attempt)) => Rc::new(JobCall::Finish(attempt.lock)),
        (4..7, Some(attempt)) => Rc::new(JobCall::Fail(attempt.lock)),
        _ => Rc::new(Schedule::Claim {
            lease: draw_lease(rng),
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

impl Operation for Schedule {
    fn apply(&self, world: &mut World, who: Who) {
        let Self::Claim { lease, pacing, at } = *self else {
            let history = JobView::new(world, who, Flush::Optional);
            let records = Section::ALL.map(|section| history.records(section, ALL_TIME));
            for record in records.into_iter().flatten() {
                cleanup::remove(&history, record, RETENTION);
            }
            return;
        };
        let claim = Claim {
            caller: world.holder(who),
            timetable: Timetable {
                cron: Cron::parse(SCHEDULE).expect("a schedule"),
                utc_offset: &|_| 0,
            },
            lease,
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
        recording::record_end(&JobView::new(world, who, Flush::Required), name, hold, how);
        // What stays of the hold is a record, under which nobody works.
        world.forget(|belief| belief.token == hold.token);
        if how == Ending::Success {
            world.on_commit(who, Effect::Succeeded(name));
        }
    }
}
