//! Showing a renewal that is still on the board as an uncommitted update. See `store/renewal.rs`.

use beehive_rules::{Entry, Micros, Stamp, Uncommitted, Xid};

use crate::board::PendingRenewal;

/// The tuples that a row stands for, given the renewals that are pending under its key.
/// `sees_own` has this backend's own renewal look like its own update, and not like another's.
pub(super) fn tuples(
    row: Entry,
    pending: &[(Xid, bool, PendingRenewal)],
    sees_own: bool,
) -> impl Iterator<Item = Entry> + use<> {
    let is_its = |(.., renewal): &&(Xid, bool, PendingRenewal)| renewal.row == row.id;
    let Some(&(xid, is_own, renewal)) = pending.iter().find(is_its).filter(|_| row.is_settled())
    else {
        return Some(row).into_iter().chain(None);
    };
    let tuple = |[steady, wall]: [Micros; 2], uncommitted| Entry {
        stamp: Stamp {
            steady,
            wall,
            ..row.stamp
        },
        uncommitted,
        ..row.clone()
    };
    if is_own && sees_own {
        return Some(tuple(renewal.new, None)).into_iter().chain(None);
    }
    let old = tuple(renewal.old, Uncommitted::of(None, Some(xid)));
    let new = tuple(renewal.new, Uncommitted::of(Some(xid), None));
    Some(old).into_iter().chain(Some(new))
}
