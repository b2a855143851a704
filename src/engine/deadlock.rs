//! Gathering who waits for whom, across beehive's waits and the server's own.

use std::collections::HashMap;

use beehive_rules::admission::Applicant;
use beehive_rules::deadlock::{self, Blocker, Graph, Party};
use beehive_rules::describe::Quoted;
use beehive_rules::{Counter, Holder, Mode, Pid};

use super::Session;
use crate::board::{self, Sleeper};
use crate::error::{Error, Result};
use crate::pg::process::{self, Process};

/// A check that has to look at this many blockers waits one more `deadlock_timeout` for the next.
const BLOCKERS_PER_PAUSE: usize = 2_000;

struct Search<'a> {
    session: &'a Session,
    sleepers: HashMap<Pid, &'a Sleeper>,
    by_holder: HashMap<&'a Holder, Vec<Pid>>,
    examined: usize,
}

/// Fails if this backend's wait closes a circle. Otherwise answers how many times
/// `deadlock_timeout` to let pass before the next check.
pub fn check(session: &Session, name: &str, caller: &Holder) -> Result<i64> {
    let (sleepers, me) = (board::get().sleepers(), Process::current().pid());
    let mut search = Search {
        session,
        sleepers: HashMap::new(),
        by_holder: HashMap::new(),
        examined: 0,
    };
    for sleeper in &sleepers {
        search.sleepers.insert(sleeper.pid, sleeper);
        if sleeper.posture.place.is_some() {
            search
                .by_holder
                .entry(&sleeper.holder)
                .or_default()
                .push(sleeper.pid);
        }
    }
    if search.may_be_stuck(name, caller, me)
        && let Some(circle) = deadlock::circle(&search.graph_from(me), me)
    {
        let members = circle
            .iter()
            .filter_map(|pid| search.sleepers.get(pid).copied());
        if board::get().stand_up_if_unchanged(&Vec::from_iter(members)) {
            board::get().count(Counter::Deadlocks);
            let (name, circle) = (name.into(), search.explain(&circle));
            return Err(Error::Deadlock { name, circle });
        }
    }
    Ok(1 + (search.examined / BLOCKERS_PER_PAUSE) as i64)
}

impl Search<'_> {
    /// Whether anyone with a row in this lock is blocked. Without that, its whole queue is only
    /// waiting, and nobody's blockers need to be read.
    fn may_be_stuck(&mut self, name: &str, holder: &Holder, me: Pid) -> bool {
        let last_of_all = Applicant {
            holder,
            mode: Mode::Exclusive,
            ticket: None,
        };
        let rivals = self
            .blockers(name, last_of_all)
            .into_iter()
            .flat_map(|rival| rival.who);
        let with_rows = rivals.filter(|party| !matches!(party, Party::Process(_)));
        let is_blocked =
            |pid| self.sleepers.contains_key(&pid) || !process::blocking(pid).is_empty();
        let takes_turns = |sleeper: &&Sleeper| sleeper.posture.turn_after.is_some();
        self.sleepers.get(&me).is_some_and(takes_turns)
            || with_rows
                .flat_map(|party| self.processes_of(&party))
                .any(is_blocked)
    }

    fn blockers(&mut self, name: &str, applicant: Applicant) -> Vec<Blocker<Party>> {
        let blockers = self.session.with_lock(name, |lock| {
            lock.see_from_outside();
            deadlock::blockers(lock, applicant)
        });
        self.examined += blockers.len();
        blockers
    }

    fn processes_of(&self, party: &Party) -> Vec<Pid> {
        match party {
            Party::Process(pid) => vec![*pid],
            Party::Transaction(xid) => Vec::from_iter(process::running(*xid)),
            Party::Keeper(connection) => Vec::from_iter(board::get().pid_of(*connection)),
            Party::Holder(holder) => self.by_holder.get(holder).cloned().unwrap_or_default(),
        }
    }

    fn graph_from(&mut self, start: Pid) -> Graph {
        let (mut graph, mut open) = (Graph::new(), vec![start]);
        while let Some(pid) = open.pop() {
            if let std::collections::btree_map::Entry::Vacant(entry) = graph.entry(pid) {
                let edges = entry.insert(self.edges_from(pid));
                open.extend(edges.iter().flat_map(|blocker| &blocker.who));
            }
        }
        graph
    }

    fn edges_from(&mut self, pid: Pid) -> Vec<Blocker<Pid>> {
        let Some(sleeper) = self.sleepers.get(&pid).copied() else {
            return process::blocking(pid)
                .into_iter()
                .map(Blocker::outright)
                .collect();
        };
        let blockers = match (sleeper.posture.turn_after, sleeper.posture.place) {
            (Some(xid), _) => vec![Blocker::outright(Party::Transaction(xid))],
            (None, None) => Vec::new(),
            (None, Some((mode, ticket))) => {
                let (holder, ticket) = (&sleeper.holder, Some(ticket));
                self.blockers(
                    &sleeper.name,
                    Applicant {
                        holder,
                        mode,
                        ticket,
                    },
                )
            }
        };
        let edges = blockers.into_iter().map(|blocker| {
            let pids = blocker
                .who
                .iter()
                .flat_map(|party| self.processes_of(party));
            Blocker {
                // A connection may wait for what it holds under another name: that can expire.
                who: pids.filter(|other| *other != pid).collect(),
                quorum: blocker.quorum,
                is_queued: blocker.is_queued,
            }
        });
        edges.collect()
    }

    fn explain(&self, circle: &[Pid]) -> String {
        let lines = circle
            .iter()
            .zip(circle.iter().cycle().skip(1))
            .map(|(pid, next)| {
                let what = match self.sleepers.get(pid) {
                    Some(Sleeper { holder, name, .. }) => {
                        format!("({holder}) waits for lock {}", Quoted(name))
                    }
                    None => "waits for a row, a table or another of the server's locks".to_owned(),
                };
                format!("Process {pid} {what}; blocked by process {next}.")
            });
        Vec::from_iter(lines).join("\n")
    }
}
