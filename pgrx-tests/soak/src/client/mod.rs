//! A client: one connection at a time, and a record of every call made on it.

mod administer;
mod attend;
mod balance;
mod capacity;
mod contend;
mod follow;
mod frozen;
mod office;
mod schedule;
mod sql;
mod tenure;
mod unsynced;

use std::thread::sleep;
use std::time::Duration;

use beehive_tests::postgres::config::TargetSessionAttrs;
use beehive_tests::{Conn, POSTGRES, postgres};
use fastrand::Rng;
use strum::EnumIter;

pub use contend::PERMITS;
pub use schedule::{Records, conclude_schedule, prepare_schedule};

use crate::history::{Event, Lock, Node, Op, Pool, Reply};
use crate::limits::SHORTEST_LEASE;
use crate::world::World;

const NOT_THE_CALLERS: &str = "55000";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

/// How a client reaches the primary.
#[derive(Clone, Copy, EnumIter, PartialEq, Eq)]
pub enum Route {
    /// It moves to a new primary as soon as there is one, holds and all.
    Moves,
    /// It stays with an old primary for as long as that answers.
    Stays,
    /// Through PgBouncer, in transaction mode.
    Pooled,
}

/// An error from the server, or the end of the connection.
struct Failure {
    sqlstate: Option<Box<str>>,
    message: Box<str>,
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        let message = error.as_db_error().map(|error| error.message().to_owned());
        Self {
            sqlstate: error.code().map(|code| code.code().into()),
            message: message.unwrap_or_else(|| error.to_string()).into(),
        }
    }
}

pub struct Client<'w> {
    world: &'w World,
    id: u8,
    route: Route,
    /// False if it runs with `synchronous_commit = off`.
    durable: bool,
    rng: Rng,
    /// The connection, and the number of the primary that it leads to.
    link: Option<(Conn, u16)>,
    node: Node,
    events: Vec<Event>,
}

impl<'w> Client<'w> {
    pub fn new(world: &'w World, id: u8, route: Route, rng: Rng) -> Self {
        Self {
            world,
            id,
            route,
            durable: route == Route::Pooled || id.is_multiple_of(2),
            rng,
            link: None,
            node: Node(world.fresh_id()),
            events: Vec::new(),
        }
    }

    /// Competes for the locks of `pool`, as a new node each time, until the run is over.
    pub fn work(mut self, pool: Pool) -> Vec<Event> {
        while !self.world.is_over() {
            self.become_new_node();
            self.contend(pool);
            self.pause(Duration::from_millis(4));
        }
        self.into_events()
    }

    pub fn into_events(self) -> Vec<Event> {
        self.events
    }

    fn become_new_node(&mut self) {
        self.node = Node(self.world.fresh_id());
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn pause(&mut self, at_most: Duration) {
        sleep(at_most.mul_f64(self.rng.f64()));
    }

    /// Makes one call and records it. `body` may note a ledger row or another time of sending.
    /// If the run ends before there is a connection, nothing is sent, and that counts as refused.
    fn call(
        &mut self,
        op: Op,
        lock: Option<Lock>,
        body: impl FnOnce(&mut Conn, &mut Event) -> Result<Reply, Failure>,
    ) -> Reply {
        if self.world.are_clients_slowed() {
            self.pause(SHORTEST_LEASE);
        }
        let Some((mut conn, server)) = self.take_link() else {
            return Reply::Refused;
        };
        let now = self.world.now();
        let mut event = Event {
            client: self.id,
            node: self.node,
            server,
            sent: now,
            told: now,
            op,
            lock,
            row: None,
            in_steps: op.takes_steps(),
            reply: Reply::Done,
        };
        let reply = body(&mut conn, &mut event).unwrap_or_else(|failure| {
            let Failure { sqlstate, message } = failure;
            let may_be_denied = op.needs_hold() || message.contains("recalled");
            if may_be_denied && sqlstate.as_deref() == Some(NOT_THE_CALLERS) {
                Reply::Lost
            } else {
                Reply::Failed { sqlstate, message }
            }
        });
        (event.told, event.reply) = (self.world.now(), reply.clone());
        self.world.observe(&event);
        self.events.push(event);

        // A cancelled call keeps its connection, whose end would hide whatever the call left behind.
        let may_go_on = reply.is_cancelled() || reply.is_paused();
        let is_usable =
            !reply.is_failure() || (may_go_on && conn.batch_execute("ROLLBACK").is_ok());
        self.link = is_usable.then_some((conn, server));
        if !is_usable || reply.is_paused() {
            sleep(PAUSE_AFTER_FAILURE);
        }
        reply
    }

    /// [`Self::call`] for one statement that returns one value.
    fn ask(
        &mut self,
        op: Op,
        lock: Option<Lock>,
        sql: &str,
        read: impl FnOnce(&str) -> Reply,
    ) -> Reply {
        self.call(op, lock, |conn, _| Ok(read(&conn.try_rows(sql)?.concat())))
    }

    /// Repeats a call until it gets an answer, as promised to be safe.
    fn insist(&mut self, mut call: impl FnMut(&mut Self) -> Reply) -> Reply {
        loop {
            let reply = call(self);
            if !reply.is_failure() || self.world.is_over() {
                return reply;
            }
        }
    }

    /// The connection to use, made afresh if need be.
    fn take_link(&mut self) -> Option<(Conn, u16)> {
        let mut link = self.link.take().filter(|(_, server)| {
            self.route != Route::Moves || *server == self.world.primary_number()
        });
        while link.is_none() && !self.world.is_over() {
            link = self
                .connect()
                .inspect_err(|_| sleep(PAUSE_AFTER_FAILURE))
                .ok();
        }
        link
    }

    fn connect(&self) -> Result<(Conn, u16), postgres::Error> {
        let primary = self.world.primary();
        let mut config = match self.route {
            Route::Pooled => primary.pooled.config(POSTGRES),
            _ => primary.direct.config(POSTGRES),
        };
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if !self.durable {
            config.options("-c synchronous_commit=off");
        }
        Ok((Conn::open(config)?, primary.number))
    }
}

/// Opens a transaction, runs `sql` in it, and leaves it open unless that fails.
fn begin(conn: &mut Conn, sql: &str) -> Result<Vec<String>, Failure> {
    let rows = conn.try_rows(&format!("BEGIN; {sql}"));
    if rows.as_ref().is_err_and(is_not_the_callers) {
        conn.batch_execute("ROLLBACK")?;
    }
    Ok(rows?)
}

fn is_not_the_callers(error: &postgres::Error) -> bool {
    error.code().map(|code| code.code()) == Some(NOT_THE_CALLERS)
}
