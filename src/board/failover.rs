//! Each database's latest promotion, and the state of its ceiling. See [`beehive_rules::failover`].

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use beehive_rules::Micros;
use beehive_rules::failover::ceiling::{self, Ceiling};
use beehive_rules::time::SECOND;

use crate::pg::shared::shareable;

/// Commits review the ceiling this often, if nothing calls for that sooner.
const REVIEW_PERIOD: Micros = SECOND;

shareable! {
    /// It is written under the mutex of failover, and read under it unless a method says otherwise.
    pub struct Failover {
        /// Zero if the server has never been a standby.
        promoted: AtomicI64,
        pause: AtomicI64,
        /// See [`beehive_rules::Clock::ended_quiet`]. It is read with no mutex.
        pub ended_after: AtomicI64,
        /// Whether the promotion is on record, so that a restart finds the same pause.
        pub is_recorded: AtomicBool,
        ceiling: [AtomicI64; ceiling::WORDS],
        /// The end of the WAL of the ceiling's latest raise.
        pub raised_wal: AtomicU64,
        /// What the latest review has found. See [`Failover::needs_review`].
        lease_in_use: AtomicI64,
        next_review: AtomicI64,
        receivers: AtomicU32,
    }
}

#[derive(Clone, Copy)]
pub struct Promotion {
    pub at: Micros,
    /// The pause that `auto` stands for. Zero once `beehive_end_quiet` has ended any pause.
    pub pause: Micros,
}

impl Failover {
    /// This needs no mutex.
    pub fn promotion(&self) -> Option<Promotion> {
        let at = self.promoted.load(SeqCst);
        let pause = self.pause.load(SeqCst);
        (at != 0).then_some(Promotion { at, pause })
    }

    pub fn set_promotion(&self, promotion: Option<Promotion>) {
        self.pause.store(promotion.map_or(0, |it| it.pause), SeqCst);
        self.promoted.store(promotion.map_or(0, |it| it.at), SeqCst);
    }

    /// This needs no mutex.
    pub fn end_pause(&self) {
        self.pause.store(0, SeqCst);
    }

    pub fn ceiling(&self) -> Ceiling {
        self.ceiling.each_ref().map(|word| word.load(SeqCst)).into()
    }

    /// `review` is when the ceiling was reviewed, and how many receivers of WAL there were before.
    pub fn set_ceiling(&self, ceiling: Ceiling, review: Option<(Micros, u32)>) {
        let words: [i64; ceiling::WORDS] = ceiling.into();
        (self.ceiling.iter().zip(words)).for_each(|(shared, word)| shared.store(word, SeqCst));
        self.lease_in_use.store(ceiling.in_use(), SeqCst);
        self.receivers
            .store(review.map_or(0, |(_, count)| count), SeqCst);
        self.next_review
            .store(review.map_or(0, |(at, _)| at + REVIEW_PERIOD), SeqCst);
    }

    /// Whether a commit that grants this lease has to review the ceiling. This needs no mutex: a
    /// lease that is in use stays covered for a whole period after that.
    pub fn needs_review(&self, now: Micros, lease: Micros, receivers: u32) -> bool {
        receivers != self.receivers.load(SeqCst)
            || now >= self.next_review.load(SeqCst)
            || lease > self.lease_in_use.load(SeqCst)
    }
}
