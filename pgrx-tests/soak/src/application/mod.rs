//! An application: the command or a library, and a record of what its work believed.

mod relay;

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::{Ask, Client, ClientKind, News};
use fastrand::Rng;

use self::relay::Relay;
use crate::client::{PERMITS, Route};
use crate::history::{Event, Hold, Mode, Node, Op, Pool, Reply, Terms, Time};
use crate::limits::{APPLICATION_LEASE as LEASE, HANG, NOTICE, RECOVERY};
use crate::world::World;

const WANTS: [(Pool, Mode); 6] = [
    (Pool::Queue, Mode::Exclusive),
    (Pool::Queue, Mode::Exclusive),
    (Pool::Table, Mode::Exclusive),
    (Pool::Table, Mode::Shared),
    (Pool::Semaphore, Mode::Permit(PERMITS)),
    (Pool::Tree, Mode::Exclusive),
];

/// Long enough to sit out another's lease.
const LONG_WAIT: Duration = LEASE.saturating_mul(2);
const WAITS: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(100),
    LONG_WAIT,
    LONG_WAIT,
];

/// The longest rest between acquisitions.
const REST: Duration = Duration::from_millis(500);

/// How many acquisitions an application has under way at most.
const TASKS: usize = 2;

/// The application is cut off during one tenure in this many.
const CUT_ONE_IN: u32 = 40;

/// How often it is asked for news.
const TICK: Duration = Duration::from_millis(10);

enum Task {
    /// Until then.
    Resting(Time),
    Busy(Acquisition),
}

struct Acquisition {
    /// The last order, which has not been answered yet unless the work is under way.
    order: Event,
    terms: Terms,
    /// When the work is to end, while it is under way.
    leave_at: Option<Time>,
    is_cut_off: bool,
    /// Whether the work was told to stop, or ended without an order.
    was_stopped: bool,
}

pub struct Application<'w> {
    world: &'w World,
    id: u8,
    kind: ClientKind,
    route: Route,
    rng: Rng,
    client: Client,
    relay: Relay,
    has_kept_a_lock: bool,
    events: Vec<Event>,
}

impl<'w> Application<'w> {
    pub fn start(world: &'w World, id: u8, kind: ClientKind, route: Route, rng: Rng) -> Self {
        let relay = Relay::to(&world.primary().direct, route == Route::Pooled);
        let database = relay.database.clone();
        world.enrol(id);
        Self {
            world,
            id,
            kind,
            route,
            rng,
            client: Client::start(kind, &database),
            relay,
            has_kept_a_lock: false,
            events: Vec::new(),
        }
    }

    /// Its number as a client, and its name.
    pub fn label(&self) -> (u8, String) {
        let pooled = if self.route == Route::Pooled {
            ", pooled"
        } else {
            ""
        };
        (self.id, format!("{} {}{pooled}", self.id, self.kind.name()))
    }

    /// Competes for locks until the run is over. If it has lost every one so far, it goes on a while.
    pub fn work(mut self) -> Vec<Event> {
        let mut tasks = Vec::from_iter((0..TASKS).map(|_| Task::Resting(Time::ZERO)));
        let mut last_chance = Time::ZERO;
        while !tasks.is_empty() {
            sleep(TICK);
            let now = self.world.now();
            if !self.world.is_over() {
                last_chance = now + RECOVERY;
            }
            let is_over = self.world.is_over() && (self.has_kept_a_lock || now > last_chance);
            let server = self.follow_primary();
            tasks.retain_mut(|task| {
                match task {
                    Task::Resting(_) if is_over => return false,
                    Task::Resting(until) if now < *until => {}
                    Task::Resting(_) => *task = Task::Busy(self.enter(server)),
                    Task::Busy(acquisition) => {
                        if self.has_ended(acquisition) {
                            *task = Task::Resting(now + REST.mul_f64(self.rng.f64()));
                        }
                    }
                }
                true
            });
            let is_cut_off = |task: &Task| matches!(task, Task::Busy(it) if it.is_cut_off);
            self.relay.set_cut(tasks.iter().any(is_cut_off));
        }
        self.events
    }

    /// Leads the relay to the primary, and returns its number.
    fn follow_primary(&self) -> u16 {
        let primary = self.world.primary();
        self.relay.lead_to(match self.route {
            Route::Pooled => &primary.pooled,
            _ => &primary.direct,
        });
        primary.number
    }

    fn enter(&mut self, server: u16) -> Acquisition {
        // After a failure it waits where the queues are short, so that progress is not left to luck.
        let last = self.events.iter().rev().find(|event| event.op == Op::Enter);
        let ((pool, mode), wait) = if last.is_some_and(|last| last.reply.is_success()) {
            (
                WANTS[self.rng.usize(..WANTS.len())],
                WAITS[self.rng.usize(..WAITS.len())],
            )
        } else {
            ((Pool::Shard, Mode::Exclusive), LONG_WAIT)
        };
        let lock = pool.lock(self.rng.u32(..pool.size()));
        let (node, now) = (Node(self.world.fresh_id()), self.world.now());
        let ask = Ask {
            name: &lock.to_string(),
            mode: &match mode {
                Mode::Permit(limit) => format!("permits={limit}"),
                Mode::Shared => "shared".to_owned(),
                _ if pool == Pool::Tree => "path".to_owned(),
                _ => "exclusive".to_owned(),
            },
            lease: LEASE,
            wait: Some(wait),
        };
        self.client.lock(node.0 as usize, ask);
        Acquisition {
            order: Event {
                client: self.id,
                node,
                server,
                sent: now,
                told: now,
                op: Op::Enter,
                lock: Some(lock),
                row: None,
                in_steps: false,
                reply: Reply::Done,
            },
            terms: Terms {
                mode,
                lease: LEASE,
                keep_alive: false,
            },
            leave_at: None,
            is_cut_off: false,
            was_stopped: false,
        }
    }

    /// Acts on the next news of an acquisition, or on the time. True if that ends it.
    fn has_ended(&mut self, it: &mut Acquisition) -> bool {
        let (id, now) = (it.order.node.0 as usize, self.world.now());
        let news = self.client.news(id);
        // The time is noted before the order goes out, so the work lasts until then or is stopped.
        if it
            .leave_at
            .take_if(|at| news.is_some() || *at <= now)
            .is_some()
        {
            (it.order.op, it.order.sent) = (Op::Leave, now);
            it.was_stopped = news.is_some();
            if !it.was_stopped {
                self.client.finish_work(id);
            }
        }
        let failed = |message: String| Reply::Failed {
            sqlstate: None,
            message: message.into(),
        };
        let reply = match news {
            Some(News::Held(token)) => {
                self.begin_work(it, token);
                return false;
            }
            Some(News::ToldToStop) => {
                it.was_stopped = true;
                return false;
            }
            Some(News::Left) if !it.was_stopped => Reply::Done,
            Some(News::Left | News::Lost) => Reply::Lost,
            Some(News::Refused) => Reply::Refused,
            Some(News::Failed(error)) => failed(error),
            None if now > it.order.sent + HANG && it.leave_at.is_none() => failed("silence".into()),
            None => return false,
        };
        self.has_kept_a_lock |= reply.is_success();
        self.record(&it.order, reply);
        true
    }

    fn begin_work(&mut self, it: &mut Acquisition, token: i64) {
        let (lock, terms) = (it.order.lock.expect("a lock"), it.terms);
        self.record(&it.order, Reply::Held([Hold { lock, token, terms }].into()));
        it.is_cut_off = self.rng.u32(..CUT_ONE_IN) == 0;
        let length = match (it.is_cut_off, self.rng.u8(..16)) {
            // Just past the lease, when the client must not vouch for the work.
            (true, ..12) => LEASE.mul_f64(1.0 + self.rng.f64() / 4.0),
            // Until the client stops the work, or is shown not to.
            (true, _) => NOTICE + LEASE * 2,
            (false, 0) => LEASE.mul_f64(self.rng.f64() * 1.5),
            (false, _) => TICK.mul_f64(self.rng.f64() * 4.0),
        };
        it.leave_at = Some(self.world.now() + length);
    }

    fn record(&mut self, order: &Event, reply: Reply) {
        let event = Event {
            told: self.world.now(),
            reply,
            ..order.clone()
        };
        self.world.observe(&event);
        self.events.push(event);
    }
}
