//! The standbys that are connected to this server, and what a standby knows of its primary.

use beehive_rules::Micros;
use beehive_rules::failover::ceiling::Contact;
use beehive_rules::time::UNIX_TO_2000;
use pgrx::pg_sys::{self, WalSnd, WalSndState};

use super::{text, time};

/// One receiver of this server's WAL, as `pg_stat_replication` shows it.
pub struct Receiver {
    /// It replays the WAL, and so can be promoted. `pg_receivewal` and logical consumers cannot.
    pub is_standby: bool,
    /// It has caught up once since it connected.
    pub is_streaming: bool,
    /// `synchronous_standby_names` matches it.
    pub may_be_synchronous: bool,
    /// It has the WAL up to here on disk.
    pub flushed: u64,
}

/// The slots of the processes that are sending WAL, by a look without their locks.
fn senders() -> impl Iterator<Item = *mut WalSnd> {
    // SAFETY: the server's shared memory has this many slots, and each word is read whole.
    unsafe {
        let first = (&raw mut (*pg_sys::WalSndCtl).walsnds).cast::<WalSnd>();
        let slots = (0..pg_sys::max_wal_senders as usize).map(move |slot| first.add(slot));
        slots.filter(|slot| {
            (&raw const (**slot).pid).read_volatile() != 0
                && (&raw const (**slot).state).read_volatile() >= WalSndState::WALSNDSTATE_CATCHUP
        })
    }
}

/// How many [`receivers`] there are. It is cheap enough for every commit.
pub fn receiver_count() -> u32 {
    senders().count() as u32
}

pub fn receivers() -> Vec<Receiver> {
    // SAFETY: a slot is copied under its spinlock. A process's entry stays valid memory.
    let read = |slot: *mut WalSnd| unsafe {
        pg_sys::SpinLockAcquire(&raw mut (*slot).mutex);
        let sender = slot.read();
        pg_sys::SpinLockRelease(&raw mut (*slot).mutex);
        let process = pg_sys::BackendPidGetProc(sender.pid).as_ref()?;
        let is_physical = process.databaseId == pg_sys::Oid::INVALID;
        Some(Receiver {
            // One that has yet to reply may turn out to be a standby.
            is_standby: is_physical && (sender.apply != 0 || sender.replyTime == 0),
            is_streaming: sender.state == WalSndState::WALSNDSTATE_STREAMING,
            may_be_synchronous: sender.sync_standby_priority > 0,
            flushed: sender.flush,
        })
    };
    senders().filter_map(read).collect()
}

/// Whether a physical replication slot is waiting for its standby to connect.
pub fn has_idle_slot() -> bool {
    const QUERY: &str = "SELECT EXISTS (
        SELECT FROM pg_catalog.pg_replication_slots WHERE plugin IS NULL AND NOT active)";
    pgrx::Spi::connect(|client| client.select(QUERY, None, &[])?.first().get_one())
        == Ok(Some(true))
}

/// The timeline that this primary writes.
pub fn timeline() -> u32 {
    // SAFETY: it reads shared state that is fixed once recovery has ended.
    unsafe { pg_sys::GetWALInsertionTimeLine() }
}

/// The timeline of the last WAL that this server has replayed since it started, if any.
fn replayed_timeline() -> Option<u32> {
    let mut timeline = 0;
    // SAFETY: it reads shared state, and writes to this variable.
    (unsafe { pg_sys::GetXLogReplayRecPtr(&raw mut timeline) } != 0).then_some(timeline)
}

/// What this server had last heard from its primary at that moment. None if it has streamed nothing
/// since it started.
///
/// A commit's time is by the primary's clock, and its arrival's by this server's. The older counts,
/// so that only a wrong clock and a delay together can make old WAL look new. The WAL receiver's
/// own times are of no use, since each attempt to reconnect resets them.
pub fn contact_at(moment: Micros) -> Option<Contact> {
    // SAFETY: both read shared state, which a promotion leaves as it is.
    let (committed, arrived) = unsafe {
        (
            pg_sys::GetLatestXTime(),
            pg_sys::GetCurrentChunkReplayStartTime(),
        )
    };
    let heard = Some(committed.min(arrived)).filter(|heard| *heard != 0)?;
    Some(Contact {
        timeline: replayed_timeline()?,
        silence: moment - heard,
    })
}

/// The latest moment at which this primary may have stopped being a standby, if it ever was one.
///
/// A standby that is opened by deleting `standby.signal` begins no timeline. All that shows it is
/// that it has started as after a crash, and is still configured to follow another server.
pub fn promoted() -> Option<Micros> {
    // SAFETY: plain variables of this backend, each null or a C string.
    let is_to_follow = unsafe {
        let is_set = |setting| !text::borrow_c(setting).is_empty();
        is_set(pg_sys::PrimaryConnInfo) || is_set(pg_sys::recoveryRestoreCommand)
    };
    let opened_by_restart = replayed_timeline().filter(|_| is_to_follow);
    timeline_began().max(opened_by_restart.map(|_| time::server_started()))
}

/// When this primary's timeline began, which is when its history file was written. If that file
/// is missing, it may have been just now. None on the first timeline.
fn timeline_began() -> Option<Micros> {
    let file = std::fs::metadata(format!("pg_wal/{:08X}.history", timeline()));
    let written = file.and_then(|file| file.modified()).ok();
    let since_1970 = written.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let written = since_1970.map(|time| time.as_micros() as Micros - UNIX_TO_2000);
    (timeline() > 1).then(|| written.unwrap_or_else(time::wall))
}
