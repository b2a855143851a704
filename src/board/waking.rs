//! Waking the calls that a change concerns.

use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::inspection::follow::Changed;
use beehive_rules::limits::NAME_BYTES;
use beehive_rules::{Holder, Obstacle, Ticket};

use super::layout::{Bell, MOST_BELLS, SharedWait, Slot};
use super::waiters::hash_of;
use super::{Board, KeySet};
use crate::pg::process::Process;

/// A backend and the number of its slot.
type Sleeper = (usize, Process);

/// No name has a zero byte, so one can end each.
fn encode(changed: &Changed) -> String {
    let kind = if changed.is_prefix { '*' } else { '=' };
    format!("{kind}{}\0", changed.text)
}

fn decode(encoded: &str) -> Option<Changed> {
    let (kind, text) = encoded.split_at_checked(1)?;
    Some(Changed {
        text: text.to_owned(),
        is_prefix: kind == "*",
    })
}

impl SharedWait {
    fn bell(&self) -> Bell {
        Bell {
            key: self.key,
            ticket: self.ticket,
            wakes_on_any_change: self.wakes_on_any_change,
            lets_others_pass: self.lets_others_pass,
        }
    }
}

impl Bell {
    /// For a request with this ticket, which meets this obstacle at the lock with this key.
    pub fn of(key: u64, ticket: Ticket, obstacle: &Obstacle) -> Self {
        Self {
            key,
            ticket: obstacle.ticket().unwrap_or(ticket),
            wakes_on_any_change: obstacle.may_go_with_any_change(),
            lets_others_pass: obstacle.lets_others_pass,
        }
    }
}

/// The first in each queue, in the order of the locks' keys.
#[derive(Default)]
struct Heads(Vec<(u64, Ticket, Sleeper)>);

impl Heads {
    fn consider(&mut self, bell: Bell, sleeper: Sleeper) {
        let this = (bell.key, bell.ticket, sleeper);
        match self.0.binary_search_by_key(&bell.key, |(key, ..)| *key) {
            Ok(at) if bell.ticket < self.0[at].1 => self.0[at] = this,
            Ok(_) => {}
            Err(at) => self.0.insert(at, this),
        }
    }
}

impl Board {
    /// Wakes the first in the queue of each `freed` lock, the calls that wait for any change to a
    /// `touched` one, and the followers of the names whose holds have `changed`. All of those must be
    /// able to see the change by now.
    pub fn wake(&self, touched: &KeySet, freed: &KeySet, changed: &[Changed]) {
        let has_followers = !changed.is_empty() && self.header().followers.load(SeqCst) > 0;
        let has_waiters =
            self.blocked_call_count() > 0 && (*touched != KeySet::EMPTY || *freed != KeySet::EMPTY);
        if !has_followers && !has_waiters {
            return;
        }
        let mut heads = Heads::default();
        let mut messages = Vec::new();
        let mut chosen = self.pick_waiting(
            |index,
             Slot {
                 process,
                 wait,
                 bells,
                 ..
             }| {
                let sleeper = (index, *process);
                if wait.is_following {
                    let prefix = has_followers.then(|| self.atomics(index).wait.name.get())?;
                    let own = changed.iter().filter(|it| it.touches(&prefix));
                    let message =
                        Some(String::from_iter(own.map(encode))).filter(|it| !it.is_empty())?;
                    messages.push((index, message));
                    return Some(sleeper);
                }
                let mut is_due = false;
                let requests = bells
                    .iter()
                    .take(if wait.is_attending { MOST_BELLS } else { 0 });
                for bell in [wait.bell()].into_iter().chain(requests.copied()) {
                    let may_move = bell.ticket != 0 && freed.contains(bell.key);
                    if may_move && !bell.lets_others_pass {
                        heads.consider(bell, sleeper);
                    }
                    is_due |= (may_move && bell.lets_others_pass)
                        || (bell.wakes_on_any_change && touched.contains(bell.key));
                }
                is_due.then_some(sleeper)
            },
        );
        for (index, message) in messages {
            self.post(index, &message);
        }
        chosen.extend(heads.0.into_iter().map(|(.., head)| head));
        self.wake_each(chosen);
    }

    /// Has this backend, which attends to a node, woken for these requests.
    pub fn set_bells(&self, bells: &[Bell]) {
        let mut new = [Bell::default(); MOST_BELLS];
        new[..bells.len()].copy_from_slice(bells);
        let old = std::mem::replace(&mut self.segment.write()[self.slot].bells, new);
        // It may have been woken as the first in a queue, which another now is.
        let left = old.iter().filter(|it| it.ticket != 0 && !new.contains(it));
        self.wake(&KeySet::EMPTY, &left.map(|bell| bell.key).collect(), &[]);
    }

    /// For a request that has been granted. The grant's commit wakes whom it has to.
    pub fn remove_bell_quietly(&self, key: u64) {
        if self.is_waiting() {
            let bells = &mut self.segment.write()[self.slot].bells;
            (bells.iter_mut().filter(|bell| bell.key == key)).for_each(|it| *it = Bell::default());
        }
    }

    /// Wakes the holder's other calls that wait for this lock.
    pub fn wake_holder(&self, key: u64, holder: &Holder) {
        if self.blocked_call_count() > 0 {
            let hash = hash_of(holder);
            self.wake_each(self.pick_waiting(|index, Slot { process, wait, .. }| {
                let is_its = wait.holder_hash == hash && (wait.key == key || wait.may_span(key));
                (is_its && index != self.slot).then_some((index, *process))
            }));
        }
    }

    fn wake_each(&self, chosen: Vec<Sleeper>) {
        for (index, process) in chosen {
            self.atomics(index).is_woken.store(true, SeqCst);
            process.wake();
        }
    }

    /// Whether this backend has been woken since it last asked. Its latch cannot tell, because
    /// waiting for a mutex resets the latch.
    pub fn take_wake_up(&self) -> bool {
        self.atomics(self.slot).is_woken.swap(false, SeqCst)
    }

    /// The slot may have gone to another follower meanwhile, which then reads a few locks in vain.
    fn post(&self, slot: usize, message: &str) {
        let changed = &self.atomics(slot).wait.changed;
        let _slots = self.segment.write();
        let all = format!("{}{message}", changed.get());
        if all.len() <= NAME_BYTES {
            changed.set(&all);
        } else {
            changed.set(&encode(&Changed::EVERYTHING));
        }
    }

    /// What has changed under the prefix that this backend follows, since it last asked.
    pub fn take_changed(&self) -> Vec<Changed> {
        let changed = &self.atomics(self.slot).wait.changed;
        let slots = self.segment.write();
        let encoded = changed.get();
        changed.set("");
        drop(slots);
        encoded.split('\0').filter_map(decode).collect()
    }
}
