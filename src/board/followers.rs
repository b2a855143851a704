//! Calls of `beehive_follow`: the prefix of each, and the names that have changed under it.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::follow::{Changed, ChangedNames};
use beehive_rules::limits::NAME_BYTES;

use super::Board;
use super::text::SharedText;
use crate::pg::backend;
use crate::pg::shared::shareable;

shareable! {
    /// A follower's texts, used under the board's lock.
    pub(super) struct Following {
        prefix: SharedText,
        /// What has changed since the follower last looked, as [`encode`] writes it.
        changed: SharedText,
    }
}

thread_local!(static IS_FOLLOWING: Cell<bool> = const { Cell::new(false) });

/// No name has a zero byte, so one can end each.
fn encode(changed: &Changed) -> String {
    let kind = if changed.is_prefix { '*' } else { '=' };
    format!("{kind}{}\0", changed.text)
}

fn decode(encoded: &str) -> Option<Changed> {
    let (kind, text) = encoded.split_at_checked(1)?;
    let (text, is_prefix) = (text.to_owned(), kind == "*");
    Some(Changed { text, is_prefix })
}

impl Board {
    /// From now on, each commit that changes a hold under this prefix wakes this backend.
    pub fn follow(&self, prefix: &str) {
        let mut slots = self.segment.write();
        let following = &self.atomics(self.slot).following;
        following.prefix.set(prefix);
        following.changed.set("");
        slots[self.slot].is_following = true;
        if !IS_FOLLOWING.replace(true) {
            self.header().followers.fetch_add(1, SeqCst);
        }
    }

    pub fn stop_following(&self) {
        if IS_FOLLOWING.take() {
            self.segment.write()[self.slot].is_following = false;
            self.header().followers.fetch_sub(1, SeqCst);
        }
    }

    /// What has changed under this backend's prefix since it last asked.
    pub fn take_changed(&self) -> Vec<Changed> {
        let changed = &self.atomics(self.slot).following.changed;
        let slots = self.segment.write();
        let encoded = changed.get();
        changed.set("");
        drop(slots);
        encoded.split('\0').filter_map(decode).collect()
    }

    /// Tells the followers of these names of a commit, which they must be able to see by now.
    pub fn tell_followers(&self, names: &ChangedNames) {
        if names.as_slice().is_empty() || self.header().followers.load(SeqCst) == 0 {
            return;
        }
        let (slots, database) = (self.segment.read(), backend::database());
        let used = slots[..self.slots_used()].iter().enumerate();
        let followers = used.filter(|(_, slot)| slot.is_following && slot.database == database);
        let messages = Vec::from_iter(followers.filter_map(|(index, slot)| {
            let prefix = self.atomics(index).following.prefix.get();
            let own = names.as_slice().iter().filter(|it| it.touches(&prefix));
            let message = String::from_iter(own.map(encode));
            (!message.is_empty()).then_some(((index, slot.process), message))
        }));
        drop(slots);
        for ((index, _), message) in &messages {
            self.post(*index, message);
        }
        self.wake_each(messages.into_iter().map(|(to, _)| to).collect());
    }

    /// The slot may have gone to another call meanwhile, which then reads a few locks in vain.
    fn post(&self, slot: usize, message: &str) {
        let changed = &self.atomics(slot).following.changed;
        let _slots = self.segment.write();
        let all = format!("{}{message}", changed.get());
        if all.len() <= NAME_BYTES {
            changed.set(&all);
        } else {
            changed.set(&encode(&Changed::EVERYTHING));
        }
    }
}
