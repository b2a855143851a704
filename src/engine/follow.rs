//! Waiting until the live holds under a prefix change. A call that does so is a *follower*.

use beehive_rules::inspection::follow::{Reading, Summary};
use beehive_rules::time::{MILLISECOND, NEVER};
use beehive_rules::{Entry, Holder, Micros, NameRange, Obstacle, WaitFor};

use super::patience::RECHECK;
use super::wait::{Look, Wait};
use super::{Call, Patience};
use crate::board::{self, Target};
use crate::error::Result;
use crate::pg::{backend, text};
use crate::store::Glimpse;

/// When a follower reads all its locks again, for the changes that nobody tells it of: after
/// `shortest`, or after `times_longer` times the duration of the last read if that is later.
struct Rereading {
    shortest: Micros,
    times_longer: Micros,
}

/// On a primary, followers are not told of a restore, or of a heartbeat that revives an expired
/// hold: neither knows the names of the locks.
const ON_PRIMARY: Rereading = Rereading {
    shortest: RECHECK,
    times_longer: 100,
};
/// On a standby, followers are told of no change, since WAL replay runs none of beehive's code.
const ON_STANDBY: Rereading = Rereading {
    shortest: 200 * MILLISECOND,
    times_longer: 20,
};

/// Answers with the version of the live holds under `prefix`, once that differs from `seen` or the
/// patience has run out.
pub fn follow(
    call: &mut Call,
    prefix: &str,
    seen: Option<&str>,
    patience: Patience,
) -> Result<String> {
    let range = NameRange::under(prefix, text::greatest_character());
    let Some(seen) = seen.filter(|_| patience != Patience::Try) else {
        return Ok(read_range(call, &range).version());
    };
    let nobody = Holder::default();
    let wait = Wait::new(Target::Prefix, prefix, &nobody, patience);
    let until = |moment| Obstacle::until(moment, WaitFor::AnyChange);
    // A commit is either seen by the first read or tells this call, so one read of all is enough.
    wait.publish(prefix, &until(NEVER));
    let (mut summary, mut reread_at) = summarise(call, &range);
    wait.until(call, |call| {
        let changed = board::get().take_changed();
        let now = board::get().now().steady;
        if now >= reread_at {
            (summary, reread_at) = summarise(call, &range);
        } else {
            changed.iter().for_each(|names| summary.invalidate(names));
            summary.refresh(now, |span| read_range(call, span));
        }
        let total = summary.total();
        Ok(match total.version() == seen {
            true => Look::Blocked(prefix, until(total.good_until().min(reread_at))),
            false => Look::Done(()),
        })
    })?;
    Ok(summary.total().version())
}

/// Reads all the locks, and also answers when to do so again, on the steady clock.
fn summarise(call: &Call, range: &NameRange) -> (Summary, Micros) {
    let began = board::get().now().steady;
    let mut summary = Summary::new(range);
    for glimpse in call.store().glimpses(range) {
        summary.push(&glimpse.name, read_lock(call, &glimpse));
    }
    let rereading = if backend::is_standby() {
        ON_STANDBY
    } else {
        ON_PRIMARY
    };
    let now = board::get().now().steady;
    let interval = (rereading.times_longer * (now - began)).max(rereading.shortest);
    (summary, now + interval)
}

fn read_range(call: &Call, range: &NameRange) -> Reading {
    let glimpses = call.store().glimpses(range);
    glimpses.map(|glimpse| read_lock(call, &glimpse)).sum()
}

/// A free lock and an exclusive hold that is live by its row alone need no mutex, so their holders
/// are not delayed.
fn read_lock(call: &Call, glimpse: &Glimpse) -> Reading {
    if !glimpse.may_have(Entry::is_hold) {
        return Reading::NOTHING;
    }
    let store = call.store();
    let name = &*glimpse.name;
    let metadata = |hold: &Entry| store.details(hold).annotation.metadata;
    let of_row = |hold| Reading::of_row(&board::get().clock(), name, &hold, metadata);
    (store.exclusive_hold(glimpse).and_then(of_row))
        .unwrap_or_else(|| call.with_lock(name, |lock| Reading::of_lock(lock, name, metadata)))
}
