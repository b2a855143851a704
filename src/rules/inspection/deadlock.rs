//! Finding a deadlock: a circle of processes that wait for each other.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use crate::liveness::{Liveness, expiry};
use crate::paths::intent::{self, Standing, Tree};
use crate::queue::admission::{Sharers, rivals, weight_of};
use crate::queue::{self, Contender, limit};
use crate::{Applicant, ConnectionId, Entry, Holder, Kind, Lane, Lock, Mode, Pid, Xid};

/// Who has to act before a stake that blocks a process can go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Party {
    Process(Pid),
    Transaction(Xid),
    Holder(Holder),
    /// The connection that keeps a hold alive.
    Keeper(ConnectionId),
}

/// An edge of the waits-for graph: one stake, or one server lock, that a process waits for.
#[derive(Clone, Debug)]
pub struct Blocker<T> {
    /// The blocker is stuck if any of these is.
    pub who: Vec<T>,
    /// The process is stuck if the weights of its stuck blockers add up to this: 1, or as many
    /// permits as leave too few for the process.
    pub quorum: usize,
    pub weight: usize,
    /// The blocker holds nothing yet, and is only ahead in the queue: a soft edge.
    pub is_queued: bool,
}

impl<T> Blocker<T> {
    pub fn outright(who: T) -> Self {
        Self {
            who: vec![who],
            quorum: 1,
            weight: 1,
            is_queued: false,
        }
    }
}

/// Whom the lock's live holds, stored requests and intents depend on. Whoever waits for the lock waits for
/// some of these, directly or through the blocked calls ahead of it.
pub fn parties(lock: &impl Tree) -> impl Iterator<Item = Party> {
    let requests = Lane::QUEUE.into_iter();
    let requests = requests.flat_map(|lane| queue::requests_ahead(lock, lane, None));
    let holds = (lock.lanes(Lane::HOLDS)).map(|row| Contender::of_row(lock, row));
    let own = (holds.chain(requests)).flat_map(|contender| parties_of(lock, &contender));
    let intents = (lock.lanes(Lane::INTENTS)).filter(|row| row.kind == Kind::Intent);
    own.chain(parties_below(lock, intents).map(|(party, _)| party))
}

/// The party that each live intent depends on. Of consecutive intents of one holder, those after
/// the first that is live and settled add nothing.
fn parties_below(
    lock: &impl Tree,
    intents: impl Iterator<Item = Entry>,
) -> impl Iterator<Item = (Party, Lane)> {
    let mut last_holder = None;
    intents.filter_map(move |intent| {
        if intent.is_settled() && last_holder.as_ref() == Some(&intent.holder) {
            return None;
        }
        let Standing::Live(obstacle) = intent::look_below(lock, &intent)? else {
            return None;
        };
        let party = match obstacle.writer() {
            Some(xid) => Party::Transaction(xid),
            None => Party::Holder(last_holder.insert(intent.holder).clone()),
        };
        Some((party, intent.lane))
    })
}

/// Nobody, if the stake is not live.
fn parties_of<L: Lock>(lock: &L, contender: &Contender) -> impl Iterator<Item = Party> + use<L> {
    let stake = &contender.stake;
    let parties = match (contender.pid, contender.liveness) {
        (Some(pid), _) => [Some(Party::Process(pid)), None],
        (_, Liveness::Undecided(xid)) => [Some(Party::Transaction(xid)), None],
        (_, Liveness::Live(_)) => [
            Some(Party::Holder(stake.holder.clone())),
            expiry::keeper(lock.clock(), stake).map(Party::Keeper),
        ],
        _ => [None, None],
    };
    parties.into_iter().flatten()
}

/// Every live stake that blocks the applicant.
pub fn blockers(lock: &impl Tree, applicant: Applicant) -> Vec<Blocker<Party>> {
    // A caller that is heavier than the stored limit waits for an operator, and for no holder.
    let Some(applicant) = limit::governed(lock, applicant) else {
        return Vec::new();
    };
    let below = parties_below(lock, intent::rivals(lock, applicant));
    let mut blockers = Vec::from_iter(below.map(|(party, lane)| Blocker {
        is_queued: lane == Lane::IntentQueue,
        ..Blocker::outright(party)
    }));
    let mut sharers = BTreeSet::new();
    let shared_holds = match applicant.mode {
        mode if mode.is_unlimited() || mode == Mode::Intent => Sharers::Namesake,
        _ if applicant.ticket.is_some_and(queue::is_of_a_holder) => Sharers::Others,
        _ => Sharers::All,
    };
    for rival in rivals(lock, applicant, shared_holds) {
        let stake = &rival.stake;
        let who = Vec::from_iter(parties_of(lock, &rival));
        if who.is_empty() {
            continue;
        }
        let quorum = match applicant.can_share_with(stake) {
            true if !sharers.insert(stake.holder.clone()) => continue,
            true => (applicant.limit_behind(stake) + 1).saturating_sub(applicant.weight()),
            false => 1,
        };
        blockers.push(Blocker {
            who,
            quorum,
            weight: weight_of(stake),
            is_queued: stake.is_request(),
        });
    }
    blockers
}

/// The waits-for graph: each blocked process, with its blockers.
pub type Graph = BTreeMap<Pid, Vec<Blocker<Pid>>>;

/// The circle that `process` should break by failing, starting with itself.
pub fn circle(graph: &Graph, process: Pid) -> Option<Vec<Pid>> {
    // If holders alone form a circle, failing a process that is only queued among them ends nothing.
    let firmly = stuck(graph, |blocker| !blocker.is_queued);
    let stuck = if firmly.is_empty() {
        stuck(graph, |_| true)
    } else {
        firmly
    };

    let mut reached_from = HashMap::new();
    let mut frontier = VecDeque::from([process]);
    while let Some(from) = frontier.pop_front() {
        for &next in stuck.get(&from)?.iter().flat_map(|blocker| &blocker.who) {
            if next == process {
                let back = std::iter::successors(Some(from), |pid| reached_from.get(pid).copied());
                return Some(Vec::from_iter(back).into_iter().rev().collect());
            }
            reached_from.entry(next).or_insert_with(|| {
                frontier.push_back(next);
                from
            });
        }
    }
    None
}

/// The part of the graph that cannot move, going by the edges that `counts`.
fn stuck(graph: &Graph, counts: impl Fn(&Blocker<Pid>) -> bool) -> Graph {
    let mut graph = graph.clone();
    loop {
        let remaining = BTreeSet::from_iter(graph.keys().copied());
        graph.retain(|_, blockers| {
            blockers.retain_mut(|blocker| {
                blocker.who.retain(|pid| remaining.contains(pid));
                counts(blocker) && !blocker.who.is_empty()
            });
            let weight = blockers.iter().map(|blocker| blocker.weight).sum();
            blockers.iter().any(|blocker| blocker.quorum <= weight)
        });
        if graph.len() == remaining.len() {
            return graph;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(edges: &[(Pid, Pid, usize, bool)]) -> Graph {
        let mut graph = Graph::new();
        for &(from, who, quorum, is_queued) in edges {
            graph.entry(from).or_default().push(Blocker {
                who: vec![who],
                quorum,
                weight: 1,
                is_queued,
            });
        }
        graph
    }

    #[test]
    fn only_a_member_of_the_circle_fails() {
        let graph = graph(&[
            (1, 2, 1, false),
            (2, 3, 1, false),
            (3, 1, 1, false),
            (4, 1, 1, false),
            (3, 4, 1, true),
        ]);
        assert_eq!(circle(&graph, 2), Some(vec![2, 3, 1]));
        assert_eq!(circle(&graph, 4), None);
    }

    #[test]
    fn a_circle_through_a_queue_is_found() {
        let graph = graph(&[(1, 2, 1, true), (2, 3, 1, false), (3, 1, 1, false)]);
        assert_eq!(circle(&graph, 1), Some(vec![1, 2, 3]));
    }

    #[test]
    fn a_semaphore_is_stuck_only_if_all_its_permits_are() {
        let mut edges = vec![(1, 2, 2, false), (1, 3, 2, false), (2, 1, 1, false)];
        assert_eq!(circle(&graph(&edges), 1), None);
        edges.push((3, 1, 1, false));
        assert_eq!(circle(&graph(&edges), 1), Some(vec![1, 2]));
    }
}
