//! What holders may do during the pause after a promotion, and just after it.

use crate::time::{Clock, Stamp};
use crate::{Entry, Refusal};

/// Refuses, during the pause, a call that would confirm a hold that it does not name, or change a
/// hold's mode.
pub(crate) fn refuse(clock: &Clock) -> Result<(), Refusal> {
    match clock.quiet_until() {
        Some(end) => Err(Refusal::Quiet(end - clock.now.steady)),
        None => Ok(()),
    }
}

/// Lets a holder carry on during the pause, unless the old primary may have given its hold away: one
/// that had expired by the promotion, or a `keep_alive` hold, which ends with no write.
pub(crate) fn refuse_unless_carried(clock: &Clock, hold: &Entry) -> Result<(), Refusal> {
    let Some(promoted) = clock.quiet_until().and(clock.promoted) else {
        return Ok(());
    };
    let renewed = clock.steady(hold.stamp);
    // A recalled hold's stamp may be from a recall since the promotion.
    if renewed + hold.lease > promoted && hold.keeper.is_none() && hold.recall.is_none() {
        Ok(())
    } else {
        refuse(clock)
    }
}

/// Refuses a heartbeat whose node may believe in a hold that this server never heard of, since the
/// heartbeat would not report that as lost. After the pause, a node shows that it knows what it has
/// by having stakes, and no hold that it has not renewed by name since the promotion. Once the grace
/// has passed too, every lease that was lost has been over for that long, and all may beat again.
pub(crate) fn refuse_heartbeat<I: Iterator<Item = Entry>>(
    clock: &Clock,
    previous: Option<Stamp>,
    stakes: impl FnOnce() -> I,
) -> Result<(), Refusal> {
    let Some(promoted) = clock.promoted.filter(|_| clock.quiet > 0) else {
        return Ok(());
    };
    let is_new = |stamp| clock.is_this_era(stamp) || clock.steady(stamp) > promoted;
    let left = promoted + clock.quiet + clock.grace - clock.now.steady;
    if left <= 0 || previous.is_some_and(is_new) {
        return Ok(());
    }
    let mut has_new_stake = false;
    // The heartbeat reports a recalled hold, whose stamp is not its holder's doing.
    for stake in stakes().filter(|stake| stake.recall.is_none()) {
        if is_new(stake.stamp) {
            has_new_stake = true;
        } else if stake.is_hold() {
            return Err(Refusal::UnconfirmedHolds(left));
        }
    }
    has_new_stake
        .then_some(())
        .ok_or(Refusal::UnconfirmedHolds(left))
}
