//! The holds that the caller's transaction is tied to, and their check before it commits.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use beehive_rules::{Change, Holder, Token};

use crate::board;
use crate::pg::transaction::{self, SubId};
use crate::pg::{hooks, statements};

struct Guard {
    name: Rc<str>,
    holder: Holder,
    made_in: SubId,
    /// Set if this transaction has ended the hold itself, which then needs no check.
    ended_in: Option<SubId>,
}

thread_local! {
    // An error may end the backend without unwinding, so no borrow spans a call that can raise one.
    static GUARDS: RefCell<BTreeMap<Token, Guard>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn add(name: Rc<str>, holder: Holder, token: Token) {
    let guard = Guard {
        name,
        holder,
        made_in: transaction::subtransaction(),
        ended_in: None,
    };
    GUARDS.with_borrow_mut(|guards| {
        guards.entry(token).or_insert(guard);
    });
    statements::call_after_utilities();
    statements::call_after_queries();
    hooks::move_to_front();
}

pub fn exist() -> bool {
    GUARDS.with_borrow(|guards| !guards.is_empty())
}

/// Notes which of the guarded holds this transaction's own changes end.
#[cold]
pub(super) fn note(changes: &[Change]) {
    let sub = transaction::subtransaction();
    GUARDS.with_borrow_mut(|guards| {
        for token in changes.iter().filter_map(Change::ends) {
            if let Some(guard) = guards.get_mut(&token) {
                guard.ended_in.get_or_insert(sub);
            }
        }
    });
}

/// The guarded holds that this transaction has not ended itself, in the order of their tokens.
pub(super) fn standing() -> Vec<(Token, Rc<str>, Holder)> {
    GUARDS.with_borrow(|guards| {
        let standing = guards.iter().filter(|(_, guard)| guard.ended_in.is_none());
        Vec::from_iter(standing.map(|(token, it)| (*token, it.name.clone(), it.holder.clone())))
    })
}

/// Forgets the guards of a transaction that has ended.
#[cold]
pub(super) fn withdraw() {
    GUARDS.take();
    if let Some(board) = board::attached() {
        board.withdraw_guards();
    }
}

pub(super) fn after_rollback_of(sub: SubId) {
    GUARDS.with_borrow_mut(|guards| {
        guards.retain(|_, guard| {
            guard.ended_in.take_if(|ended| *ended >= sub);
            guard.made_in < sub
        });
    });
}
