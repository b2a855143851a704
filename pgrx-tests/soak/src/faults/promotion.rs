//! The steps around the promotion of an asynchronous standby, whoever makes it.

use std::time::Duration;

use beehive_tests::{Signal, eventually, process_status, signal};

use super::{Injector, Servers};
use crate::history::{Effect, Lock, Pause, Time};
use crate::limits::{AFTERMATH, RECOVERY, SHORT_PAUSE};

/// How many offices are filled at a time: one for each length of lease.
const NEW_OFFICES: u32 = 3;

/// How much of a long pause the soak sits through. It is enough to tell it from a short one.
const PART_OF_LONG_PAUSE: Duration = SHORT_PAUSE.saturating_add(Duration::from_secs(5));

/// The pause that a promotion must cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expected {
    /// [`SHORT_PAUSE`], for a standby that was in touch.
    Short,
    /// The default lease, for one that was not.
    Long,
    /// One or the other.
    ShortOrLong,
    /// One of them, or none if there was no promotion after all.
    Any,
}

impl Expected {
    /// For how long the checker allows no grant.
    fn least(self) -> Duration {
        match self {
            Self::Short | Self::ShortOrLong => SHORT_PAUSE,
            Self::Long => PART_OF_LONG_PAUSE,
            Self::Any => Duration::ZERO,
        }
    }
}

impl<S: Servers> Injector<'_, S> {
    /// Opens new offices, and waits until each has a leader.
    pub(super) fn fill_offices(&self) -> Vec<Lock> {
        let (since, offices) = (self.world.now(), self.world.open_offices(NEW_OFFICES));
        let are_filled = self.world.hands_over(&offices, since, since + RECOVERY);
        assert!(are_filled, "nobody got a new office in {RECOVERY:?}");
        offices
    }

    /// Waits until the standbys have received all that the primary has acknowledged, and returns
    /// the moment up to which that is so.
    pub(super) fn replicate(&self) -> Time {
        let (since, mut admin) = (self.world.now(), self.database().connect());
        // Only flushed WAL is sent. This commit flushes the renewals that did not wait for the disk.
        admin.run("SELECT pg_logical_emit_message(true, 'soak', '')");
        let flushed = admin.text("SELECT pg_current_wal_flush_lsn()");
        admin.wait_until(&format!(
            "SELECT bool_and(coalesce(flush_lsn >= '{flushed}', false)) FROM pg_stat_replication"
        ));
        since
    }

    /// Lets the primary's successor lack what is acknowledged from now on, and nothing earlier.
    pub(super) fn note_lost_commits(&mut self) {
        self.effects.push(Effect::LostCommits {
            server: self.cluster.primary().number,
            since: self.replicate(),
        });
    }

    /// Stops the primary's WAL senders, and returns their process ids. The standbys stay connected
    /// and get nothing more, as behind a network that has stalled.
    pub(super) fn stop_senders(&self) -> Vec<i32> {
        let mut admin = self.database().connect();
        let pids = admin.rows("SELECT pid FROM pg_stat_replication");
        let pids = Vec::from_iter(pids.iter().map(|pid| pid.parse().expect("a pid")));
        for &pid in &pids {
            // Stopped anywhere but in its idle wait, it might hold a lock that commits need.
            let is_idle = format!(
                "SELECT wait_event IS NOT DISTINCT FROM 'WalSenderMain' FROM pg_stat_activity WHERE pid = {pid}"
            );
            eventually("the WAL sender has stopped while idle", || {
                signal(pid, Signal::SIGSTOP);
                eventually("it has stopped", || process_status(pid, "State") == "T");
                let is_harmless = admin.is(&is_idle);
                if !is_harmless {
                    signal(pid, Signal::SIGCONT);
                }
                is_harmless
            });
        }
        pids
    }

    /// Records that the present primary was promoted after `from`, and that its pause is over now
    /// or is of no more concern.
    pub(super) fn note_pause(&mut self, expected: Expected, from: Time) {
        self.effects.push(Effect::Pause(Pause {
            server: self.cluster.primary().number,
            from,
            until: from + expected.least(),
            over: self.world.now() + AFTERMATH,
        }));
    }

    /// Waits for the pause of the primary that was promoted after `from`, with the clients slowed
    /// down. Locks must change hands from then on.
    ///
    /// A pause that may be long is ended with `beehive_end_quiet` once every lease has run out. A
    /// server that makes no pause is not waited for.
    pub(super) fn sit_out_pause(&mut self, expected: Expected, from: Time) {
        let (world, opened) = (self.world, self.world.now());
        let end = opened + expected.least().max(SHORT_PAUSE);
        let wanted = Vec::from_iter(Lock::contended());
        let is_over = world.make_room_for(|| world.hands_over(&wanted, opened, end));
        if !is_over && expected != Expected::Short {
            self.database().connect().run("SELECT beehive_end_quiet()");
        }
        self.note_pause(expected, from);
        self.early_end = Some(world.now());
    }

    /// Gives rivals the time to take the offices whose grants were `missed` by the standby that was
    /// promoted after `from`. The checker says whether they came too early.
    pub(super) fn refill_offices(&self, missed: &[Lock], from: Time) {
        (self.world).hands_over(missed, from, self.world.now() + RECOVERY);
    }
}
