//! Waiting until the live holds under a prefix change. A call that does so is a *follower*.

use beehive_rules::follow::{Reading, Summary};
use beehive_rules::time::MILLISECOND;
use beehive_rules::{Entry, Micros, NameRange, WaitFor};

use super::patience::RECHECK;
use super::{Call, Patience};
use crate::board;
use crate::error::{Error, Result};
use crate::pg::{backend, server_setting, text, time};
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
    // The call registers before its first read, so that a commit is either seen by that read or
    // tells this call.
    board::get().follow(prefix);
    let version = wait_for_change(call, &range, seen, patience.deadline(WaitFor::AnyChange));
    board::get().stop_following();
    version.ok_or_else(|| Error::LockTimeout(Some(prefix.into())))
}

/// The version once it differs from `seen`, or at the `deadline`. None after `lock_timeout`.
fn wait_for_change(
    call: &mut Call,
    range: &NameRange,
    seen: &str,
    deadline: Micros,
) -> Option<String> {
    let board = board::get();
    let (mut summary, mut reread_at) = summarise(call, range);
    let timeout = server_setting::lock_timeout_from(time::monotonic());
    loop {
        let (total, now) = (summary.total(), time::monotonic());
        if total.version() != seen || now >= deadline {
            return Some(total.version());
        }
        if now >= timeout {
            return None;
        }
        let until_expiry = total.good_until().saturating_sub(board.now().steady);
        call.sleep(until_expiry.min(deadline.min(timeout).min(reread_at) - now));

        let changed = board.take_changed();
        if time::monotonic() >= reread_at {
            (summary, reread_at) = summarise(call, range);
        } else {
            changed.iter().for_each(|names| summary.invalidate(names));
            summary.refresh(board.now().steady, |span| read_range(call, span));
        }
    }
}

/// Reads all the locks, and also answers when to do so again, on the monotonic clock.
fn summarise(call: &Call, range: &NameRange) -> (Summary, Micros) {
    let (began, mut summary) = (time::monotonic(), Summary::new(range));
    for glimpse in call.store().glimpses(range) {
        summary.push(&glimpse.name, read_lock(call, &glimpse));
    }
    let rereading = if backend::is_standby() {
        ON_STANDBY
    } else {
        ON_PRIMARY
    };
    let now = time::monotonic();
    let pause = (rereading.times_longer * (now - began)).max(rereading.shortest);
    (summary, now + pause)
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
    let (store, name) = (call.store(), &*glimpse.name);
    let metadata = |hold: &Entry| store.details(hold).annotation.metadata;
    let of_row = |hold| Reading::of_row(&board::get().clock(), name, &hold, metadata);
    (store.exclusive_hold(glimpse).and_then(of_row))
        .unwrap_or_else(|| call.with_lock(name, |lock| Reading::of_lock(lock, name, metadata)))
}
