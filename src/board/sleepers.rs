//! Blocked calls: where each stands, and waking those that a change concerns.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use beehive_rules::limits::NAME_CHARACTERS;
use beehive_rules::{Holder, Micros, Mode, Pid, Role, Waiter, Xid};
use bytemuck::Zeroable;

use super::{Board, Slot};
use crate::pg::process::Process;
use crate::pg::{backend, text};

/// A Bloom filter of locks by key. It may seem to have more, which costs a waiter one needless look.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Names([u64; 16]);

impl Names {
    const NONE: Self = Self([0; 16]);
    pub const ALL: Self = Self([u64::MAX; 16]);

    pub fn add(&mut self, key: u64) {
        for (word, bit) in Self::bits(key) {
            self.0[word] |= bit;
        }
    }

    fn has(&self, key: u64) -> bool {
        Self::bits(key).all(|(word, bit)| self.0[word] & bit != 0)
    }

    /// With one bit a key, a busy lock would soon share it with some waiter's.
    fn bits(key: u64) -> impl Iterator<Item = (usize, u64)> {
        let parts = [key, key >> 10, key >> 20].into_iter();
        parts.map(|part| ((part / 64 % 16) as usize, 1 << (part % 64)))
    }
}

/// How a call waits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Posture {
    /// Its mode and ticket, if it stands in the queue.
    pub place: Option<(Mode, i64)>,
    /// Any transaction that touched the lock wakes it. Otherwise only its turn does.
    pub is_eager: bool,
    /// The other connection of its own holder that it takes turns with.
    pub turn_after: Option<Xid>,
}

/// A copy of one blocked call.
pub struct Sleeper {
    pub pid: Pid,
    /// Tells this wait from the same backend's next.
    pub serial: u64,
    pub name: Rc<str>,
    pub holder: Holder,
    pub posture: Posture,
}

#[derive(Zeroable)]
pub struct Wait {
    is_waiting: bool,
    is_eager: bool,
    key: u64,
    /// Zero if it is not in the queue.
    ticket: i64,
    serial: u64,
    database: u32,
    role: Role,
    /// Zero if exclusive, -1 if shared without a limit.
    permits: i32,
    turn_after: Xid,
    since: Micros,
    name: Name,
    node: Name,
    thread: Name,
}

#[derive(Zeroable)]
struct Name {
    length: usize,
    bytes: [u8; 4 * NAME_CHARACTERS],
}

impl Name {
    fn set(&mut self, name: &str) {
        let bytes = text::encode(name);
        self.length = bytes.len();
        self.bytes[..bytes.len()].copy_from_slice(&bytes);
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn get(&self) -> Rc<str> {
        text::decode(self.bytes()).into()
    }
}

impl Wait {
    fn is_here(&self) -> bool {
        self.is_waiting && self.database == backend::database()
    }

    fn place(&self) -> Option<(Mode, i64)> {
        let mode = match self.permits {
            0 => Mode::Exclusive,
            ..0 => Mode::Shared,
            permits => Mode::Semaphore(permits),
        };
        (self.ticket != 0).then_some((mode, self.ticket))
    }

    fn holder(&self) -> Holder {
        Holder {
            node: self.node.get(),
            thread: self.thread.get(),
            role: self.role,
        }
    }
}

impl Board {
    /// Begins a wait, or changes its posture. A new place is taken under the lock's mutex.
    pub fn sit(&self, name: &str, holder: &Holder, posture: Posture) {
        let mut slots = self.segment.write();
        let wait = &mut slots[self.slot].wait;
        if !wait.is_waiting {
            wait.name.set(name);
            wait.node.set(&holder.node);
            wait.thread.set(&holder.thread);
            (wait.role, wait.database) = (holder.role, backend::database());
            (wait.key, wait.since) = (super::key_of(name), self.now().wall);
            wait.is_waiting = true;
            self.is_sitting.set(true);
            self.header().sleepers.fetch_add(1, SeqCst);
        }
        wait.serial += 1;
        (wait.permits, wait.ticket) = match posture.place {
            None => (0, 0),
            Some((Mode::Exclusive, ticket)) => (0, ticket),
            Some((mode, ticket)) => (mode.permits().unwrap_or(-1), ticket),
        };
        wait.is_eager = posture.is_eager;
        wait.turn_after = posture.turn_after.unwrap_or(0);
    }

    /// Ends this backend's wait, if it has one. The next in the queue learns of it at once if it
    /// may go on, and otherwise when it next looks up.
    pub fn stand_up(&self, may_admit_next: bool) {
        if self.is_sitting.get() {
            let left = self.end_wait(&mut self.segment.write());
            self.rouse(self.concerned(&Names::NONE, &left), may_admit_next);
        }
    }

    /// Ends this backend's wait if all of these waits go on as they were, so that of the members of
    /// a deadlock only one does.
    pub fn stand_up_if_unchanged(&self, others: &[&Sleeper]) -> bool {
        let mut slots = self.segment.write();
        let is_unchanged = |other: &&Sleeper| {
            slots.iter().any(|Slot { process, wait, .. }| {
                process.pid() == other.pid && wait.is_waiting && wait.serial == other.serial
            })
        };
        if !others.iter().all(is_unchanged) {
            return false;
        }
        let left = self.end_wait(&mut slots);
        drop(slots);
        self.wake(&Names::NONE, &left);
        true
    }

    /// Answers with the lock that it waited for.
    fn end_wait(&self, slots: &mut [Slot]) -> Names {
        self.is_sitting.set(false);
        let (wait, mut left) = (&mut slots[self.slot].wait, Names::NONE);
        if std::mem::take(&mut wait.is_waiting) {
            self.header().sleepers.fetch_sub(1, SeqCst);
            left.add(wait.key);
        }
        left
    }

    /// In the whole server.
    pub fn sleeper_count(&self) -> usize {
        self.header().sleepers.load(SeqCst)
    }

    fn collect<T>(&self, pick: impl FnMut((usize, &Slot)) -> Option<T>) -> Vec<T> {
        if self.sleeper_count() == 0 {
            return Vec::new();
        }
        let slots = self.segment.read();
        let used = slots[..self.slots_used()].iter().enumerate();
        used.filter(|(_, slot)| slot.wait.is_waiting)
            .filter_map(pick)
            .collect()
    }

    /// The calls in this lock's queue.
    pub fn waiters(&self, name: &str, key: u64) -> Vec<Waiter> {
        let name = text::encode(name);
        self.collect(|(_, Slot { process, wait, .. })| {
            let is_for_lock = wait.key == key && wait.is_here() && wait.name.bytes() == &*name;
            let (mode, ticket) = wait.place().filter(|_| is_for_lock)?;
            Some(Waiter {
                pid: process.pid(),
                holder: wait.holder(),
                mode,
                ticket,
                since: wait.since,
            })
        })
    }

    /// The blocked calls of this database.
    pub fn sleepers(&self) -> Vec<Sleeper> {
        self.collect(|(_, Slot { process, wait, .. })| {
            wait.is_here().then(|| Sleeper {
                pid: process.pid(),
                serial: wait.serial,
                name: wait.name.get(),
                holder: wait.holder(),
                posture: Posture {
                    place: wait.place(),
                    is_eager: wait.is_eager,
                    turn_after: Some(wait.turn_after).filter(|xid| *xid != 0),
                },
            })
        })
    }

    /// Wakes the eager sleepers of the `touched` locks, and the first in each `freed` lock's queue.
    pub fn wake(&self, touched: &Names, freed: &Names) {
        if self.sleeper_count() > 0 && (*touched != Names::NONE || *freed != Names::NONE) {
            self.rouse(self.concerned(touched, freed), true);
        }
    }

    fn concerned(&self, touched: &Names, freed: &Names) -> Vec<(usize, Process)> {
        let mut heads = BTreeMap::new();
        let mut chosen = self.collect(|(index, Slot { process, wait, .. })| {
            if wait.ticket != 0 && freed.has(wait.key) {
                let this = (wait.ticket, (index, *process));
                let head = heads.entry(wait.key).or_insert(this);
                *head = std::cmp::min_by_key(*head, this, |(ticket, _)| *ticket);
            }
            (wait.is_eager && touched.has(wait.key)).then_some((index, *process))
        });
        chosen.extend(heads.into_values().map(|(_, head)| head));
        chosen
    }

    /// Wakes the holder's other calls that wait for this lock.
    pub fn wake_holder(&self, key: u64, holder: &Holder) {
        let node = text::encode(&holder.node);
        let own = self.collect(|(index, Slot { process, wait, .. })| {
            let is_its = wait.key == key && wait.node.bytes() == &*node && wait.holder() == *holder;
            (is_its && index != self.slot).then_some((index, *process))
        });
        self.rouse(own, true);
    }

    fn rouse(&self, chosen: Vec<(usize, Process)>, is_urgent: bool) {
        for (index, process) in chosen {
            self.segment.open[index].is_woken.store(true, SeqCst);
            if is_urgent {
                process.wake();
            }
        }
    }

    /// Whether this backend has been woken since it last asked. Its latch cannot tell, because
    /// waiting for a mutex resets that.
    pub fn take_wake_up(&self) -> bool {
        self.segment.open[self.slot].is_woken.swap(false, SeqCst)
    }
}
