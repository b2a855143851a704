//! Which recalls may have met a hold.

use std::ops::Range;

use crate::history::{Event, History, Lock, Op, Reply, Time};

/// The recalls that found a hold, or may have. One that is cancelled counts, since a holder may hear
/// of it before it is undone. One client makes them, so they are in order.
pub struct Recalls<'h>(Vec<&'h Event>);

impl<'h> Recalls<'h> {
    pub fn of(history: &'h History) -> Self {
        let may_have_hit = |it: &&Event| it.op == Op::Recall && !matches!(it.reply, Reply::Refused);
        Self(history.events.iter().filter(may_have_hit).collect())
    }

    /// Those of this lock, or of any, that were under way at some moment of this time.
    pub fn during(&self, lock: Option<Lock>, time: Range<Time>) -> impl Iterator<Item = &'h Event> {
        let later = &self.0[self.0.partition_point(|it| it.told < time.start)..];
        let recalls = later
            .iter()
            .copied()
            .take_while(move |it| it.sent <= time.end);
        recalls.filter(move |it| lock.is_none() || it.lock == lock)
    }
}
