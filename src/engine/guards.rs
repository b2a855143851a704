//! The holds that the caller's transaction is tied to, and their check before it commits.

use std::cell::RefCell;
use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use beehive_rules::{Change, Holder, Token};

use crate::board;
use crate::pg::transaction::{self, SubId};
use crate::pg::{hooks, statements};

struct Guard {
    name: Rc<str>,
    holder: Holder,
    /// This transaction has ended the hold itself, which then needs no check.
    is_ended: bool,
}

/// What a rollback to a savepoint has to undo for a guard.
enum Step {
    Made,
    Ended,
}

struct Guards {
    by_token: BTreeMap<Token, Guard>,
    /// In the order in which they were taken, so that a rollback looks only at those that it undoes.
    steps: Vec<(SubId, Step, Token)>,
}

impl Guards {
    const NONE: Self = Self {
        by_token: BTreeMap::new(),
        steps: Vec::new(),
    };
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    static GUARDS: RefCell<Guards> = const { RefCell::new(Guards::NONE) };
}

pub fn add(name: Rc<str>, holder: Holder, token: Token) {
    let sub = transaction::subtransaction();
    GUARDS.with_borrow_mut(|guards| {
        if let btree_map::Entry::Vacant(place) = guards.by_token.entry(token) {
            place.insert(Guard {
                name,
                holder,
                is_ended: false,
            });
            guards.steps.push((sub, Step::Made, token));
        }
    });
    statements::call_after_utilities();
    statements::call_after_queries();
    hooks::move_to_front();
}

pub fn exist() -> bool {
    GUARDS.with_borrow(|guards| !guards.by_token.is_empty())
}

/// Notes which of the guarded holds this transaction's own changes end.
#[cold]
pub(super) fn note(changes: &[Change]) {
    let sub = transaction::subtransaction();
    GUARDS.with_borrow_mut(|guards| {
        for token in changes.iter().filter_map(Change::ends) {
            if let Some(guard) = guards.by_token.get_mut(&token).filter(|it| !it.is_ended) {
                guard.is_ended = true;
                guards.steps.push((sub, Step::Ended, token));
            }
        }
    });
}

/// The guarded holds that this transaction has not ended itself, in the order of their tokens.
pub(super) fn standing() -> Vec<(Token, Rc<str>, Holder)> {
    GUARDS.with_borrow(|guards| {
        let standing = guards.by_token.iter().filter(|(_, guard)| !guard.is_ended);
        Vec::from_iter(standing.map(|(token, it)| (*token, it.name.clone(), it.holder.clone())))
    })
}

/// Forgets the guards of a transaction that has ended.
#[cold]
pub(super) fn withdraw() {
    GUARDS.set(Guards::NONE);
    if let Some(board) = board::attached() {
        board.withdraw_guards();
    }
}

pub(super) fn after_rollback_of(sub: SubId) {
    GUARDS.with_borrow_mut(|guards| {
        let kept = guards
            .steps
            .iter()
            .rposition(|(taken_in, ..)| *taken_in < sub);
        for (_, step, token) in guards.steps.drain(kept.map_or(0, |last| last + 1)..) {
            match step {
                Step::Made => {
                    guards.by_token.remove(&token);
                }
                Step::Ended => {
                    (guards.by_token.entry(token)).and_modify(|guard| guard.is_ended = false);
                }
            }
        }
    });
}
