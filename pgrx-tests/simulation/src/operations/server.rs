//! What happens to the server: time, crashes, promotions, and outages of the lock table.

use std::rc::Rc;

use beehive_rules::time::{HOUR, MILLISECOND, SECOND};
use beehive_rules::{Micros, Mode};
use fastrand::Rng;

use super::holds::{Ask, Call};
use super::nodes::Node;
use super::{Operation, draw_lease, pick};
use crate::beliefs::Record;
use crate::replica::Link;
use crate::world::{GRACE, Standby, Who, World};

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Wait(Micros),
    StepWallClock(Micros),
    /// Loses up to `lost` of the commits that were not flushed. The server starts after `down`, and
    /// gets its first call after `idle` more.
    Crash {
        lost: usize,
        down: Micros,
        idle: Micros,
    },
    /// The primary dies. After `down` the standby takes over, with up to `lost` commits missing.
    Promote {
        lost: usize,
        down: Micros,
    },
    /// The link to the asynchronous standby changes. One that streams catches up first.
    Connect(Link),
    /// No call can reach the lock table for this long, as during `VACUUM FULL`.
    Outage(Micros),
    /// A tool swaps in a copy of the table that it has kept up to date by logical decoding.
    SwapInCopy,
}

pub fn draw(rng: &mut Rng, world: &World, _: Who) -> Rc<dyn Operation> {
    let lost = rng.usize(..6);
    let idle = pick(rng, &[0, 0, SECOND, 10 * SECOND]);
    let down = pick(rng, &[0, 0, 1, 4, 12, 15, 40]) * SECOND;
    let is_asynchronous = world.setup.standby == Standby::Asynchronous;
    Rc::new(match rng.u8(..40) {
        7..13 if is_asynchronous => Server::Connect(Link::Streaming),
        13 if is_asynchronous => Server::Connect(pick(rng, &[Link::Stalled, Link::Cut])),
        0 => Server::Outage(down),
        6 => Server::SwapInCopy,
        1..6 if world.setup.has_clock_steps => Server::StepWallClock(pick(rng, &[-HOUR, HOUR])),
        2 if is_asynchronous => Server::Promote { lost, down: 0 },
        1 if world.setup.standby != Standby::None => Server::Promote { lost, down },
        1..4 => Server::Crash { lost, down, idle },
        4..20 => Server::Wait(rng.i64(0..500) * MILLISECOND),
        _ => Server::Wait(rng.i64(0..4_000) * MILLISECOND),
    })
}

/// Two holders take turns at one lock between promotions. Among all the other operations, the few
/// in a row that a lost write needs would hardly ever come up.
pub fn draw_around_failover(rng: &mut Rng, world: &World) -> Rc<dyn Operation> {
    let lock = world.setup.locks[0];
    let ask = Ask::new(lock, Mode::Exclusive, draw_lease(rng));
    match rng.u8(..24) {
        0..8 => Rc::new(Call::Try(ask)),
        8..11 => Rc::new(Call::Renew(lock, None)),
        11 => Rc::new(Call::Unlock(lock)),
        12 => Rc::new(Node::Heartbeat),
        13..15 => Rc::new(Server::Connect(Link::Streaming)),
        15 => Rc::new(Server::Connect(pick(rng, &[Link::Stalled, Link::Cut]))),
        16..18 => Rc::new(Server::Promote { lost: 0, down: 0 }),
        _ => Rc::new(Server::Wait(pick(rng, &[1, 2, 3, 8, 40]) * SECOND)),
    }
}

impl Operation for Server {
    fn apply(&self, world: &mut World, _: Who) {
        match *self {
            Self::Wait(time) => world.pass(time),
            Self::StepWallClock(step) => world.clock.now.wall += step,
            Self::Crash { lost, down, idle } => {
                stop(world, lost.min(world.table.unflushed_commits()));
                start(world, down);
                reopen(world, idle);
                world.reopen_ceiling();
            }
            Self::Promote { lost, down } => {
                let standby = world.setup.standby;
                if standby == Standby::Synchronous {
                    stop(world, lost.min(world.table.unflushed_commits()));
                } else {
                    stop(world, lost);
                    doubt(world, Record::MayLackGrant);
                    world.succeeded.clear();
                    world.unaware = world.clients.iter().map(|client| client.node).collect();
                }
                if standby == Standby::Asynchronous {
                    world.switch_to_replica(down);
                }
                start(world, down);
                world.clock.promoted = Some(world.now());
                reopen(world, 0);
                world.reopen_ceiling();
                world.happened.push("promotion");
            }
            Self::Connect(link) => world.connect(link),
            Self::Outage(time) => {
                // The table cannot be locked while a transaction that wrote to it is open.
                (0..world.clients.len()).for_each(|who| world.roll_back(who));
                reopen(world, time);
                world.happened.push("outage");
            }
            Self::SwapInCopy => {
                (0..world.clients.len()).for_each(|who| world.roll_back(who));
                if world.table.replace_by_copy() {
                    doubt(world, Record::MayLackRenewals);
                    world.happened.push("renewals missing from a copy");
                }
                // The swap is a commit of its own, which is flushed.
                world.table.flush(world.setup.standby == Standby::Lagging);
                reopen(world, 1);
            }
        }
    }

    fn is_clients(&self) -> bool {
        false
    }
}

fn stop(world: &mut World, lost: usize) {
    let now = world.now();
    let beliefs = std::mem::take(&mut world.beliefs);
    for mut belief in beliefs {
        // A holder whose keeper dies with the server has one lease in which to come back.
        match belief.keeper.take() {
            Some(keeper) if !world.is_connected(keeper) => continue,
            Some(_) => belief.until = now + belief.lease,
            None => {}
        }
        world.beliefs.push(belief);
    }
    (0..world.clients.len()).for_each(|who| world.reconnect(who));
    world.backlog = None;
    if world.table.lose_commits(lost) {
        doubt(world, Record::MayLackRenewals);
        world.happened.push("commits lost");
    }
}

fn doubt(world: &mut World, record: Record) {
    (world.beliefs.iter_mut()).for_each(|belief| belief.record = belief.record.max(record));
}

fn start(world: &mut World, down: Micros) {
    world.pass(down);
    world.clock.now.era += 1;
    world.clock.started = world.now();
    world.flushed = 0;
}

/// The lock table opens after `time`. Each hold that is still there, and that is live or expired
/// less than the grace ago, is then owed its lease or the grace, whichever is shorter.
fn reopen(world: &mut World, time: Micros) {
    world.pass(time);
    let now = world.now();
    world.clock.opened = now;
    for belief in &mut world.beliefs {
        let mut rows = world.table.committed(belief.lock);
        let is_owed = belief.lives_by_heartbeats
            && belief.record == Record::Whole
            && belief.until > now - GRACE
            && rows.any(|row| row.is_hold() && row.token == belief.token);
        belief.grace_until = is_owed.then_some(now + belief.lease.min(GRACE));
    }
}
