//! Mutexes: entries in the server's lock table that are held briefly, never until the commit, and
//! belong to one database. `pg_locks` shows them with the type `userlock`.

use pgrx::pg_sys::{self, LOCKMODE, LOCKTAG};

use super::scope::Scope;
use super::variable::Override;

/// What a mutex protects, in the order in which mutexes may be taken.
#[derive(Clone, Copy)]
pub enum Subject {
    /// The history of the job whose name has this hash.
    Job(u64),
    /// The rows of the lock whose name has this hash.
    Name(u64),
    /// The heartbeats of the node whose id has this hash, in order to write them.
    Node(u64),
    /// The heartbeats of that node, in order to read them. Readers share the mutex.
    NodeShared(u64),
    /// The deletion of events.
    EventCleanup,
    /// The numbering and the deletion of past holds.
    PastHolds,
    /// The ceiling on leases, and the record of the latest promotion.
    Failover,
    /// The sequence `token_ceiling`.
    TokenCeiling,
}

pub struct Mutex {
    tag: LOCKTAG,
    mode: LOCKMODE,
    scope: Scope,
}

impl Mutex {
    pub fn lock(subject: Subject) -> Self {
        // A try must not fail on contention for a mutex.
        // SAFETY: a plain variable of this backend, in which zero turns the timeout off.
        let _no_timeout = unsafe { Override::new(&raw mut pg_sys::LockTimeout, 0) };
        Self::acquire(subject, false).expect("a lock that is waited for is granted")
    }

    pub fn try_lock(subject: Subject) -> Option<Self> {
        Self::acquire(subject, true)
    }

    /// [`Self::lock`] if the caller `may_wait`, and else [`Self::try_lock`].
    pub fn lock_or_skip(subject: Subject, may_wait: bool) -> Option<Self> {
        match may_wait {
            true => Some(Self::lock(subject)),
            false => Self::try_lock(subject),
        }
    }

    fn acquire(subject: Subject, gives_up: bool) -> Option<Self> {
        const FAMILY: u16 = u16::from_be_bytes(*b"b\0");
        let (kind, key, mode) = match subject {
            Subject::Name(hash) => (1, hash, pg_sys::ExclusiveLock),
            Subject::Node(hash) => (2, hash, pg_sys::ExclusiveLock),
            Subject::NodeShared(hash) => (2, hash, pg_sys::ShareLock),
            Subject::Job(hash) => (9, hash, pg_sys::ExclusiveLock),
            Subject::TokenCeiling => (3, 0, pg_sys::ExclusiveLock),
            Subject::Failover => (5, 0, pg_sys::ExclusiveLock),
            Subject::PastHolds => (10, 0, pg_sys::ExclusiveLock),
            Subject::EventCleanup => (4, 0, pg_sys::ExclusiveLock),
        };
        let tag = LOCKTAG {
            locktag_field1: super::backend::database(),
            locktag_field2: (key >> 32) as u32,
            locktag_field3: key as u32,
            locktag_field4: FAMILY + kind,
            locktag_type: pg_sys::LockTagType::LOCKTAG_USERLOCK as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        };
        let mode = mode as LOCKMODE;
        // SAFETY: the tag and the mode are valid for this lock method.
        let result = unsafe { pg_sys::LockAcquire(&raw const tag, mode, false, gives_up) };
        let scope = Scope::current();
        let is_held = result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
        is_held.then(|| Self { tag, mode, scope })
    }
}

impl Drop for Mutex {
    fn drop(&mut self) {
        // SAFETY: it was acquired in this mode, by the current subtransaction.
        self.scope.release(|| unsafe {
            pg_sys::LockRelease(&raw const self.tag, self.mode, false);
        });
    }
}
