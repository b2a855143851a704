//! One member's call in a group that divides shards among its members.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use beehive_rules::groups::{self, Member, Shard};
use beehive_rules::leases::terms::Terms;
use beehive_rules::{Holder, Mode, Token};

use super::{Call, Patience};
use crate::error::Result;

/// What a member holds after its call.
pub struct Holding<'a> {
    pub tokens: BTreeMap<&'a str, Token>,
    /// The shards with a greater token are beyond its share.
    pub newest_to_keep: Option<Token>,
}

/// The group's shards, sorted by who holds them: the caller, others, or nobody.
#[derive(Default)]
struct Survey<'a> {
    own: BTreeMap<&'a str, Token>,
    /// How many shards each other holder has.
    held: HashMap<Holder, usize>,
    free: BTreeSet<&'a str>,
    expired: BTreeSet<&'a str>,
}

/// Joins the group, renews the caller's shards, and takes more up to its share. `terms` are those of
/// a shard.
pub fn balance<'a>(
    call: &mut Call,
    group: &str,
    names: &'a [Rc<str>],
    terms: &Terms,
) -> Result<Holding<'a>> {
    let membership = Terms {
        mode: Mode::Shared,
        ..terms.clone()
    };
    // The caller joins the group first, so that members which start together count each other, and
    // so that two connections of one node take turns before either has changed a shard.
    let joined = call.take(group, &membership, Patience::Try)?.token();
    let shards = BTreeSet::from_iter(names.iter().map(|name| &**name));
    let mut survey = renew_and_survey(call, &shards, terms)?;

    let holds = survey.own.len();
    let share = match joined {
        Some(joined) => call.decide(group, &terms.holder, |lock| {
            let caller = Member { joined, holds };
            let held = &survey.held;
            Ok(groups::read_group(
                lock,
                &membership,
                caller,
                shards.len(),
                held,
            ))
        })?,
        None => holds,
    };
    // The holder of an expired shard may only be late, so a free one is the better to take.
    for mut takeable in [survey.free, survey.expired] {
        for name in names.iter().map(|name| &**name) {
            let is_takeable = takeable.remove(name);
            if is_takeable && survey.own.len() < share {
                let token = call.take(name, terms, Patience::Try)?.token();
                survey.own.extend(token.map(|token| (name, token)));
            }
        }
    }
    Ok(Holding {
        newest_to_keep: groups::newest_to_keep(survey.own.values().copied(), share),
        tokens: survey.own,
    })
}

fn renew_and_survey<'a>(
    call: &mut Call,
    shards: &BTreeSet<&'a str>,
    terms: &Terms,
) -> Result<Survey<'a>> {
    let mut survey = Survey::default();
    for &name in shards {
        let shard = match call.plain_rival(name, &terms.holder) {
            Some(rival) => Shard::HeldBy(rival),
            None => call.decide(name, &terms.holder, |it| groups::renew_or_look(it, terms))?,
        };
        match shard {
            Shard::Own(token) => drop(survey.own.insert(name, token)),
            Shard::HeldBy(holder) => *survey.held.entry(holder).or_default() += 1,
            Shard::Expired => drop(survey.expired.insert(name)),
            Shard::Free => drop(survey.free.insert(name)),
        }
    }
    Ok(survey)
}
