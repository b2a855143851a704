//! The statements that clients send, and how to read the tokens that come back.

use std::time::Duration;

use crate::history::{Hold, Lock, Mode, Node, Op, Pool, Reply, Terms};
use crate::limits::interval;

/// How many shards `beehive_acquire_any` is asked for.
const MAX_COUNT: u8 = 2;

/// What one attempt asks for.
pub struct Want {
    pub op: Op,
    pub locks: Vec<Lock>,
    pub terms: Terms,
    pub wait: Duration,
}

impl Want {
    /// Asks for one lock without waiting.
    pub fn now(op: Op, lock: Lock, terms: Terms) -> Self {
        Self {
            op,
            locks: vec![lock],
            terms,
            wait: Duration::ZERO,
        }
    }

    /// The lock that it names, unless it is about several.
    pub fn lock(&self) -> Option<Lock> {
        (self.locks.len() == 1).then(|| self.locks[0])
    }

    /// A statement with a row for each lock: its token, NULL if it was refused, or 0 if it was
    /// granted and `beehive_token` then knew nothing of it.
    pub fn statement(&self, node: Node) -> String {
        let (lock, wait) = (self.locks[0], interval(self.wait));
        let who = format!("'{node}', lease => '{}'", interval(self.terms.lease));
        let how = format!("{}, wait => '{wait}'", self.arguments(node));
        let tokens_if = |granted: String| {
            format!(
                "SELECT CASE WHEN (SELECT {granted}) THEN coalesce(beehive_token(name, '{node}'), 0) END
                 FROM unnest({}) name",
                self.names(),
            )
        };
        match self.op {
            Op::TryAcquire => tokens_if(format!("beehive_try_acquire('{lock}', {who})")),
            Op::JobStart => tokens_if(format!("beehive_job_start('{lock}', {who}) IS NOT NULL")),
            Op::AcquireAll => {
                let names = self.names();
                tokens_if(format!("beehive_acquire_all({names}, {who}, wait => '{wait}')"))
            }
            Op::AcquireAny => format!(
                "SELECT token FROM unnest({names}) WITH ORDINALITY wanted(name, place)
                 LEFT JOIN beehive_acquire_any({names}, {who}, max_count => {MAX_COUNT}) USING (name)
                 ORDER BY place",
                names = self.names(),
            ),
            Op::Await => format!("SELECT beehive_await('{lock}', '{node}', wait => '{wait}')"),
            _ if lock.pool == Pool::Tree => {
                format!("SELECT beehive_acquire_path('{lock}', {who}, wait => '{wait}')")
            }
            Op::CallLock => format!("CALL beehive_lock({how})"),
            Op::Replace => format!("SELECT beehive_acquire({how}, if_held => 'replace')"),
            _ => format!("SELECT beehive_acquire({how})"),
        }
    }

    /// The statement that joins the queue.
    pub fn request(&self, node: Node) -> String {
        let (lock, lease) = (self.locks[0], interval(self.terms.lease));
        if lock.pool == Pool::Tree {
            return format!("SELECT beehive_request_path('{lock}', '{node}', lease => '{lease}')");
        }
        format!("SELECT beehive_request({})", self.arguments(node))
    }

    /// Counts how many of the locks the node holds.
    pub fn count_held(&self, node: Node) -> String {
        let names = self.names();
        format!("SELECT count(beehive_token(name, '{node}')) FROM unnest({names}) name")
    }

    /// Reads the rows of [`Self::statement`].
    pub fn read(&self, rows: &[String]) -> Reply {
        let hold = |(&lock, row): (&Lock, &String)| {
            let (token, terms) = (row.parse().ok()?, self.terms);
            Some(Hold { lock, token, terms })
        };
        let holds: Box<[_]> = self.locks.iter().zip(rows).filter_map(hold).collect();
        if holds.is_empty() {
            Reply::Refused
        } else if holds.iter().any(|hold| hold.token == 0) {
            Reply::Lapsed
        } else {
            Reply::Held(holds)
        }
    }

    fn arguments(&self, node: Node) -> String {
        let (lock, lease) = (self.locks[0], interval(self.terms.lease));
        let mode = match self.terms.mode {
            Mode::Exclusive => format!("keep_alive => {}", self.terms.keep_alive),
            Mode::Shared => "shared => true".to_owned(),
            Mode::Permit(limit) => format!("permits => {limit}"),
            Mode::Weight(weight) => format!("shared => true, weight => {weight}"),
        };
        format!("'{lock}', '{node}', lease => '{lease}', {mode}")
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.locks.iter().map(Lock::to_string).collect();
        format!("'{{{}}}'::text[]", names.join(","))
    }
}

/// Calls `beehive_<function>` on exactly this hold.
pub fn on_hold(function: &str, Hold { lock, token, .. }: Hold, node: Node) -> String {
    format!("SELECT beehive_{function}('{lock}', '{node}', token => {token})")
}

/// Appends a row to the ledger, after the last one for this lock that the transaction can see.
pub fn append(row: u32, lock: Lock, token: i64) -> String {
    format!(
        "INSERT INTO ledger SELECT {row}, '{lock}', {token}, coalesce(max(position), 0) + 1
         FROM ledger WHERE name = '{lock}'"
    )
}
