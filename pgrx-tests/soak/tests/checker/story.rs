//! A terse way to write a history. Times are milliseconds, and node `n` belongs to client `n`.

use std::ops::Range;
use std::time::Duration;

use beehive_soak::check::{self, Kind};
use beehive_soak::history::{
    Effect, Event, Fault, FaultKind, History, Hold, Lock, Mode, Node, Op, Pause, Pool, Reply, Terms,
};

/// The lock that a call names unless told otherwise.
pub const LOCK: Lock = Pool::Leader.lock(0);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A hold of [`LOCK`] with a lease of 100 ms.
pub fn hold(token: i64, mode: Mode) -> Hold {
    let terms = Terms {
        mode,
        lease: ms(100),
        keep_alive: false,
    };
    Hold {
        lock: LOCK,
        token,
        terms,
    }
}

pub fn held(token: i64) -> Reply {
    Reply::Held([hold(token, Mode::Exclusive)].into())
}

pub fn failed(sqlstate: &str) -> Reply {
    Reply::Failed {
        sqlstate: Some(sqlstate.into()),
        message: "failed".into(),
    }
}

#[derive(Default)]
pub struct Story {
    pub history: History,
    server: u16,
}

impl Story {
    /// One in which node 1 asked at 0 and got token 1 at 10, and so can count on it until 100.
    pub fn with_holder() -> Self {
        let mut story = Self::default();
        story.grant(1, 0..10, 1);
        story
    }

    pub fn call(&mut self, node: u8, when: Range<u64>, op: Op, reply: Reply) -> &mut Event {
        self.history.events.push(Event {
            client: node,
            node: Node(node.into()),
            server: self.server,
            sent: ms(when.start),
            told: ms(when.end),
            op,
            lock: Some(LOCK),
            row: None,
            in_steps: op.takes_steps(),
            reply,
        });
        self.history.events.last_mut().unwrap()
    }

    pub fn grant(&mut self, node: u8, when: Range<u64>, token: i64) -> &mut Event {
        self.call(node, when, Op::Acquire, held(token))
    }

    pub fn grant_as(&mut self, node: u8, when: Range<u64>, hold: Hold) -> &mut Event {
        self.call(node, when, Op::Acquire, Reply::Held([hold].into()))
    }

    pub fn fault(&mut self, kind: FaultKind, when: Range<u64>, effects: &[Effect]) {
        self.history.faults.push(Fault {
            kind,
            start: ms(when.start),
            end: ms(when.end),
            effects: effects.to_vec(),
        });
    }

    pub fn outage(&mut self, when: Range<u64>) {
        let (server, down, up) = (self.server, ms(when.start), ms(when.end));
        let outage = Effect::Outage { server, down, up };
        self.fault(FaultKind::KillServer, when, &[outage]);
    }

    /// Later calls go to a synchronous standby, promoted at `at`.
    pub fn promote(&mut self, at: u64) {
        let (server, when) = (self.server, at..at);
        let promotion = Effect::Promotion { server, at: ms(at) };
        self.fault(FaultKind::SynchronousFailover, when, &[promotion]);
        self.server += 1;
    }

    /// Later calls go to a standby that may have missed what happened in this time.
    pub fn promote_lagging(&mut self, when: Range<u64>) {
        let (server, since) = (self.server, ms(when.start));
        let loss = Effect::LostCommits { server, since };
        self.fault(FaultKind::LaggingFailover, when, &[loss]);
        self.server += 1;
    }

    /// The server that was last promoted has to pause for exactly this time.
    pub fn pause(&mut self, when: Range<u64>) {
        let promotion = self.history.faults.last_mut().unwrap();
        promotion.effects.push(Effect::Pause(Pause {
            server: self.server,
            from: ms(when.start),
            until: ms(when.end),
            over: ms(when.end),
        }));
    }

    /// The kinds of violation. Lack of progress is left out, as most stories are about one lock.
    pub fn verdict(&self) -> Vec<Kind> {
        let violations = check::promises(&self.history).into_iter();
        let kinds = violations.map(|violation| violation.kind);
        kinds.filter(|&kind| kind != Kind::NoProgress).collect()
    }
}
