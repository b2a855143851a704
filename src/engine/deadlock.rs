//! Gathering who waits for whom, across beehive's waits and the server's own.

use std::collections::btree_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use beehive_rules::inspection::deadlock::{self, Blocker, Graph, Party};
use beehive_rules::{Applicant, Counter, Pid, Quoted};

use super::Call;
use crate::board::{self, BlockedCall};
use crate::error::{Error, Result};
use crate::pg::process::{self, Process};

/// A check that has to look at this many stakes waits one more `deadlock_timeout` for the next.
const STAKES_PER_TIMEOUT: usize = 2_000;

struct Search<'a> {
    call: &'a Call,
    /// How many stakes the search has looked at.
    examined: usize,
}

/// Fails if this backend's wait for the lock closes a circle. Otherwise answers how many times
/// `deadlock_timeout` to let pass before the next check.
pub fn check(call: &Call, name: &str) -> Result<i64> {
    let mut search = Search { call, examined: 0 };
    let me = Process::current().pid();
    if search.leads_back_to(me, name) {
        let blocked = board::get().blocked_calls();
        let blocked = HashMap::from_iter(blocked.iter().map(|call| (call.pid, call)));
        if let Some(circle) = deadlock::circle(&search.graph_from(me, &blocked), me) {
            let members = circle.iter().filter_map(|pid| blocked.get(pid).copied());
            let has_given_up = board::get().end_wait_if_unchanged(&Vec::from_iter(members));
            if has_given_up {
                board::get().count(Counter::Deadlocks);
                let name = name.into();
                let circle = explain(&circle, &blocked);
                return Err(Error::Deadlock { name, circle });
            }
        }
    }
    Ok(1 + (search.examined / STAKES_PER_TIMEOUT) as i64)
}

fn processes_of(party: &Party) -> Vec<Pid> {
    let board = board::get();
    match party {
        Party::Process(pid) => vec![*pid],
        Party::Transaction(xid) => Vec::from_iter(board.pid_running(*xid)),
        Party::Keeper(connection) => Vec::from_iter(board.pid_of(*connection)),
        Party::Holder(holder) => board.pids_queued_for(holder),
    }
}

impl Search<'_> {
    /// A quick first pass, which goes from lock to lock and reads no queue of blocked calls: whether
    /// those who have rows in this lock wait, through any chain, for something that `me` has.
    ///
    /// Every circle has a member that another waits for in that way, and not just as the one ahead
    /// in a queue. So the thousand calls that may be queued behind a circle need not search for it.
    fn leads_back_to(&mut self, me: Pid, name: &str) -> bool {
        let mut seen_locks = HashSet::<Rc<str>>::from([name.into()]);
        let mut seen = HashSet::new();
        let mut open = self.processes_with_rows_in(name);
        while let Some(pid) = open.pop() {
            if pid == me {
                return true;
            }
            if !seen.insert(pid) {
                continue;
            }
            match board::get().blocked_call_of(pid) {
                None => open.extend(process::blocking(pid)),
                Some(call) => {
                    let is_new = seen_locks.insert(call.lock().into());
                    if is_new {
                        open.extend(self.processes_with_rows_in(call.lock()));
                    }
                }
            }
        }
        false
    }

    /// A call that is in the lock's queue for a path, and sleeps at another lock, counts as a row.
    fn processes_with_rows_in(&mut self, name: &str) -> Vec<Pid> {
        self.call.with_lock(name, |lock| {
            lock.see_from_outside();
            let parties = deadlock::parties(lock).inspect(|_| self.examined += 1);
            let queue = board::get().queue(lock.key).into_iter();
            let elsewhere = queue.filter_map(|position| position.sleeps_elsewhere);
            (parties
                .flat_map(|party| processes_of(&party))
                .chain(elsewhere))
            .collect()
        })
    }

    fn graph_from(&mut self, start: Pid, blocked: &HashMap<Pid, &BlockedCall>) -> Graph {
        let mut graph = Graph::new();
        let mut open = vec![start];
        while let Some(pid) = open.pop() {
            if let Entry::Vacant(entry) = graph.entry(pid) {
                let edges = entry.insert(match blocked.get(&pid) {
                    Some(call) => self.edges_from(call),
                    None => {
                        Vec::from_iter(process::blocking(pid).into_iter().map(Blocker::outright))
                    }
                });
                open.extend(edges.iter().flat_map(|blocker| &blocker.who));
            }
        }
        graph
    }

    fn edges_from(&mut self, blocked: &BlockedCall) -> Vec<Blocker<Pid>> {
        let blockers = match (blocked.state.transaction, blocked.state.queued) {
            (Some(xid), _) => vec![Blocker::outright(Party::Transaction(xid))],
            (None, None) => Vec::new(),
            (None, Some((mode, ticket))) => self.call.with_lock(blocked.lock(), |lock| {
                let holder = &blocked.holder;
                let ticket = Some(ticket);
                lock.see_from_outside();
                deadlock::blockers(
                    lock,
                    Applicant {
                        holder,
                        mode,
                        ticket,
                    },
                )
            }),
        };
        self.examined += blockers.len();
        let edges = blockers.into_iter().map(|blocker| {
            let pids = blocker.who.iter().flat_map(processes_of);
            Blocker {
                // A connection may wait for what it holds as another holder, since that can expire.
                who: pids.filter(|other| *other != blocked.pid).collect(),
                quorum: blocker.quorum,
                weight: blocker.weight,
                is_queued: blocker.is_queued,
            }
        });
        edges.collect()
    }
}

/// The circle as the error's DETAIL has it.
fn explain(circle: &[Pid], blocked: &HashMap<Pid, &BlockedCall>) -> String {
    let edges = circle.iter().zip(circle.iter().cycle().skip(1));
    let lines = edges.map(|(pid, next)| {
        let what = match blocked.get(pid) {
            Some(call) => format!("({}) waits for lock {}", call.holder, Quoted(call.lock())),
            None => "waits for a row, a table or another of the server's locks".to_owned(),
        };
        format!("Process {pid} {what}; blocked by process {next}.")
    });
    Vec::from_iter(lines).join("\n")
}
