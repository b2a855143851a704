//! What the clients and the fault injector share.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use beehive_tests::Database;

use crate::history::{Event, Lock, Op, Pool, Time};
use crate::limits::{APPLICATION_LEASE, LONGEST_LEASE, RECOVERY};

/// How many offices are open at most. Leaders resign from older ones.
const OPEN_OFFICES: u32 = 6;

/// Where new connections go.
#[derive(Clone)]
pub struct Primary {
    /// How many promotions came before it.
    pub number: u16,
    pub direct: Database,
    pub pooled: Database,
}

pub struct World {
    /// False in a run that begins on 0.2.0, which lacks `beehive_attend`, recall and the control of jobs.
    pub is_current: bool,
    began: Instant,
    primary: Mutex<Primary>,
    /// For each lock, when the latest call that took it over was sent.
    handovers: Mutex<HashMap<Lock, Time>>,
    /// For each application, when it last asked for a lock that it got.
    entries: Mutex<HashMap<u8, Option<Time>>>,
    /// How many offices have been opened.
    offices: AtomicU32,
    ids: AtomicU32,
    operations: AtomicU64,
    cancellations: AtomicU64,
    /// What the run is doing, and since when.
    step: Mutex<(String, Time)>,
    slow_after: Duration,
    slowed_from: Mutex<Option<Time>>,
    over: AtomicBool,
}

impl World {
    pub fn new(primary: Primary, slow_after: Duration, is_current: bool) -> Self {
        Self {
            is_current,
            began: Instant::now(),
            primary: Mutex::new(primary),
            handovers: Mutex::default(),
            entries: Mutex::default(),
            offices: AtomicU32::default(),
            ids: AtomicU32::default(),
            operations: AtomicU64::default(),
            cancellations: AtomicU64::default(),
            step: Mutex::new(("the start".to_owned(), Time::ZERO)),
            slow_after,
            slowed_from: Mutex::default(),
            over: AtomicBool::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.began.elapsed()
    }

    /// A number that nobody else gets, for a node or a ledger row.
    pub fn fresh_id(&self) -> u32 {
        self.ids.fetch_add(1, Relaxed)
    }

    pub fn primary(&self) -> Primary {
        self.primary.lock().unwrap().clone()
    }

    pub fn primary_number(&self) -> u16 {
        self.primary.lock().unwrap().number
    }

    pub fn announce(&self, primary: Primary) {
        *self.primary.lock().unwrap() = primary;
    }

    /// Has the leaders compete for this many offices that nobody has held yet.
    pub fn open_offices(&self, count: u32) -> Vec<Lock> {
        let first = self.offices.fetch_add(count, Relaxed);
        Vec::from_iter((first..first + count).map(|index| Pool::Office.lock(index)))
    }

    /// The indexes of the offices that are open.
    pub fn offices(&self) -> Range<u32> {
        let opened = self.offices.load(Relaxed);
        opened.saturating_sub(OPEN_OFFICES)..opened
    }

    pub fn operations(&self) -> u64 {
        self.operations.load(Relaxed)
    }

    /// How many calls have been cancelled or have run into one of the server's timeouts.
    pub fn cancellations(&self) -> u64 {
        self.cancellations.load(Relaxed)
    }

    /// Names what the run does next, for the account of a hang.
    pub fn begin_step(&self, name: String) {
        *self.step.lock().unwrap() = (name, self.now());
    }

    pub fn step(&self) -> (String, Time) {
        self.step.lock().unwrap().clone()
    }

    /// Runs work that competes with the clients for the processor, such as copying a server. If it
    /// does not end soon, the clients pause before each call until it has.
    pub fn make_room_for<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.slowed_from.lock().unwrap() = Some(self.now() + self.slow_after);
        let result = work();
        *self.slowed_from.lock().unwrap() = None;
        result
    }

    pub fn are_clients_slowed(&self) -> bool {
        (self.slowed_from.lock().unwrap()).is_some_and(|moment| moment <= self.now())
    }

    /// From now on, a recovery includes this application.
    pub fn enrol(&self, application: u8) {
        self.entries.lock().unwrap().insert(application, None);
    }

    /// The longest lease of this run, other than an office's. In the plain set-up it is also
    /// `beehive.failover_quiet` on a lagging standby.
    pub fn longest_lease(&self) -> Duration {
        if self.entries.lock().unwrap().is_empty() {
            LONGEST_LEASE
        } else {
            APPLICATION_LEASE
        }
    }

    /// Counts an event, and notes the locks that changed hands in it.
    pub fn observe(&self, event: &Event) {
        self.operations.fetch_add(1, Relaxed);
        (self.cancellations).fetch_add(event.reply.is_cancelled().into(), Relaxed);
        if event.op == Op::Enter && event.reply.is_success() {
            let mut entries = self.entries.lock().unwrap();
            let latest = entries.entry(event.client).or_default();
            *latest = Some(event.sent).max(*latest);
        }
        for lock in event.handovers() {
            let mut handovers = self.handovers.lock().unwrap();
            let latest = handovers.entry(lock).or_default();
            *latest = event.sent.max(*latest);
        }
    }

    /// Waits until every contended lock has gone to someone who asked after `since`, and every
    /// application has got a lock in that way. False if that takes longer than the checker allows.
    pub fn recovers(&self, since: Time) -> bool {
        let deadline = since + RECOVERY;
        self.hands_over(&Vec::from_iter(Lock::contended()), since, deadline)
            && self.comes_true(deadline, || {
                let entries = self.entries.lock().unwrap();
                entries.values().all(|&asked| asked >= Some(since))
            })
    }

    /// Waits until each of `locks` has gone to someone who asked after `since`. False if that has
    /// not happened by `deadline`.
    pub fn hands_over(&self, locks: &[Lock], since: Time, deadline: Time) -> bool {
        self.comes_true(deadline, || {
            let handovers = self.handovers.lock().unwrap();
            locks.iter().all(|lock| handovers.get(lock) >= Some(&since))
        })
    }

    fn comes_true(&self, deadline: Time, condition: impl Fn() -> bool) -> bool {
        while !condition() {
            if self.now() > deadline {
                return false;
            }
            sleep(Duration::from_millis(10));
        }
        true
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    /// A guard that tells the clients to finish when it is dropped, by a panic too.
    pub fn ending(&self) -> Ending<'_> {
        Ending(self)
    }
}

pub struct Ending<'w>(&'w World);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Relaxed);
    }
}
