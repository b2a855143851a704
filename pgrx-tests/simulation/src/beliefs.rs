//! What clients have been told, and so are entitled to believe.

use beehive_rules::time::NEVER;
use beehive_rules::{
    Change, ConnectionId, Entry, Holder, Kind, Lock, Micros, Mode, Outcome, Plan, Token,
};

use super::promises::Promise;
use super::world::{GRACE, Name, Who, World};

/// A hold that its holder was told of, and has neither given up nor been told that it lost.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Belief {
    pub lock: Name,
    pub holder: Holder,
    pub token: Token,
    pub mode: Mode,
    pub is_path: bool,
    pub lease: Micros,
    pub until: Micros,
    pub keeper: Option<ConnectionId>,
    pub lives_by_heartbeats: bool,
    pub record: Record,
    /// The end of the grace that the hold is owed for the latest outage.
    pub grace_until: Option<Micros>,
}

/// How much of a belief the server still has on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Record {
    Whole,
    /// A crash may have lost the latest renewals.
    MayLackRenewals,
    /// A lagging standby was promoted. Heartbeats prove nothing until the hold has been renewed.
    MayLackGrant,
}

/// What a call means to its client once the transaction commits.
#[derive(Clone, Debug, Hash)]
pub enum Effect {
    Holds(Belief),
    /// A heartbeat that was made at this time.
    Heartbeat(Micros),
    /// The transaction is guarded by this hold.
    Guards(Name, Token),
    /// The transaction has ended this hold itself.
    Ends(Token),
    /// The transaction has finished the scheduled run that has this lock.
    Succeeded(Name),
}

impl Belief {
    /// The belief of one who has just been told that it has `hold` for `lease`.
    pub fn new(world: &World, lock: Name, hold: &Entry, lease: Micros) -> Self {
        Self {
            lock,
            holder: hold.holder.clone(),
            token: hold.token,
            mode: hold.mode(),
            is_path: hold.path.is_some(),
            lease,
            until: hold.keeper.map_or(world.now() + lease, |_| NEVER),
            keeper: hold.keeper,
            lives_by_heartbeats: !hold.has_fixed_end(),
            record: Record::Whole,
            grace_until: None,
        }
    }
}

/// The hold that a plan has granted or renewed.
pub fn written_hold<T>(plan: &Plan<T>) -> Option<&Entry> {
    (plan.changes.iter().filter_map(Change::written)).find(|row| row.is_hold())
}

impl World {
    pub fn is_live(&self, belief: &Belief) -> bool {
        belief.until > self.now() && belief.keeper.is_none_or(|id| self.is_connected(id))
    }

    pub fn live_beliefs(&self, lock: Name) -> impl Iterator<Item = &Belief> {
        (self.beliefs.iter()).filter(move |belief| belief.lock == lock && self.is_live(belief))
    }

    pub fn on_commit(&mut self, who: Who, effect: Effect) {
        let transaction = &mut self.clients[who].transaction;
        transaction.effects.push((transaction.savepoints, effect));
    }

    /// Tells the client that it has the hold that `plan` wrote, for the lease that it asked for, or
    /// else for the lease that the hold shows.
    pub fn tell<T>(&mut self, who: Who, lock: Name, plan: &Plan<T>, lease: Option<Micros>) {
        if let Some(hold) = written_hold(plan) {
            let belief = Belief::new(self, lock, hold, lease.unwrap_or(hold.lease));
            self.on_commit(who, Effect::Holds(belief));
        }
    }

    /// What the client believes of a hold, its open transaction included.
    pub fn belief_of(&self, who: Who, token: Token) -> Option<&Belief> {
        let effects = self.clients[who].transaction.effects.iter().rev();
        let uncommitted = effects.filter_map(|(_, effect)| match effect {
            Effect::Holds(belief) => Some(belief),
            _ => None,
        });
        (uncommitted.chain(&self.beliefs)).find(|belief| belief.token == token)
    }

    /// Whether the client may renew or guard its hold. During a pause it does so only with a hold
    /// that it was told of and has not given up, as one that passes its token does.
    pub fn may_confirm(&self, who: Who, lock: Name) -> bool {
        if self.clock.quiet_until().is_none() {
            return true;
        }
        let stakes = self.view(who, lock).stakes_of(&self.holder(who));
        stakes.iter().all(|hold| {
            self.belief_of(who, hold.token).is_some_and(|belief| {
                belief.mode == hold.mode() && belief.lives_by_heartbeats != hold.has_fixed_end()
            })
        })
    }

    /// These holders stop their work at once, whether or not any transaction commits.
    pub fn forget(&mut self, is_over: impl Fn(&Belief) -> bool) {
        self.beliefs.retain(|belief| !is_over(belief));
        for client in &mut self.clients {
            (client.transaction.effects)
                .retain(|(_, effect)| !matches!(effect, Effect::Holds(belief) if is_over(belief)));
        }
    }

    /// Drops the beliefs that a plan ends by right. A takeover is not among them: its loser believes
    /// on until its lease is over, and its heartbeats must tell it of the loss.
    pub(super) fn learn_from<T>(&mut self, who: Who, plan: &Plan<T>) {
        // A forced holder is promised nothing, nor one that was silent for `beehive.retention`.
        let is_exempt = matches!(plan.outcome, Outcome::Forced | Outcome::CleanedUp);
        for change in &plan.changes {
            if let Some(token) = change.ends() {
                self.on_commit(who, Effect::Ends(token));
            }
            let Some(old) = change.removed() else {
                continue;
            };
            let is_ended = match old.kind {
                Kind::Hold => change.ends().is_some() || matches!(change, Change::Discard(_)),
                // A holder that is granted the lock anew, or releases it, is done with its old hold.
                Kind::Notice => true,
                _ => false,
            };
            if is_ended && (is_exempt || old.holder == self.clients[who].holder) {
                self.forget(|belief| belief.token == old.token);
            }
        }
    }

    pub(super) fn take_effect(&mut self, who: Who, effect: Effect) {
        match effect {
            Effect::Holds(new) => {
                let is_falling = |old: &&Belief| {
                    let conflicts = old.mode == Mode::Exclusive || new.mode == Mode::Exclusive;
                    old.lock == new.lock
                        && conflicts
                        && old.token > new.token
                        && old.record != Record::MayLackGrant
                };
                let newer = self.beliefs.iter().find(is_falling).cloned();
                self.require(newer.is_none(), Promise::RisingTokens, || {
                    format!("{new:?} is told after {newer:?}")
                });
                (self.beliefs).retain(|old| (old.lock, &old.holder) != (new.lock, &new.holder));
                self.beliefs.push(new);
                (self.beliefs).sort_by_key(|belief| belief.token);
            }
            Effect::Heartbeat(at) => {
                let node = &self.clients[who].holder;
                // A node that has noticed nothing takes the heartbeat's word for all that it had.
                let is_unaware = self.unaware.contains(&*node.node)
                    && at < self.clock.promoted.unwrap_or(0) + self.clock.quiet + GRACE;
                for belief in &mut self.beliefs {
                    if (&belief.holder.node, belief.holder.role) == (&node.node, node.role)
                        && belief.lives_by_heartbeats
                        && (belief.record != Record::MayLackGrant || is_unaware)
                    {
                        belief.until = belief.until.max(at + belief.lease);
                    }
                }
            }
            Effect::Succeeded(run) => drop(self.succeeded.insert(run)),
            Effect::Guards(..) | Effect::Ends(_) => {}
        }
    }
}
