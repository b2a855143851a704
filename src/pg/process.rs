//! Other backends: waking, signalling and observing them.

use std::sync::atomic::{Ordering, fence};

use beehive_rules::Pid;
use beehive_rules::liveness::stall::Activity;
use pgrx::pg_sys::{self, BackendState, PGPROC, PgBackendStatus, WaitEventClient};

use super::bindings;
use super::memory::temporarily;
use super::shared::Shareable;

/// A backend's entries in the server's shared memory, which is at one address in all of them. They
/// stay valid memory after it has gone, though they may then be another's. All zeros stand for no
/// backend.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Process {
    pid: Pid,
    proc: usize,
    /// Zero if it is not known.
    status: usize,
}

// SAFETY: zeros are valid, and the two addresses are in the server's shared memory.
unsafe impl Shareable for Process {}

impl Process {
    pub fn current() -> Self {
        // SAFETY: plain variables, set before a backend runs SQL.
        unsafe {
            Self {
                pid: pg_sys::MyProcPid,
                proc: pg_sys::MyProc as usize,
                status: pg_sys::MyBEEntry as usize,
            }
        }
    }

    /// The backend that has this pid now.
    pub fn with_pid(pid: Pid) -> Option<Self> {
        // SAFETY: the lookup takes any pid, and returns null or an entry in shared memory.
        let proc = unsafe { pg_sys::BackendPidGetProc(pid) } as usize;
        let status = 0;
        (proc != 0).then_some(Self { pid, proc, status })
    }

    pub fn pid(self) -> Pid {
        self.pid
    }

    pub fn is_alive(self) -> bool {
        Self::with_pid(self.pid).is_some_and(|now| now.proc == self.proc)
    }

    pub fn wake(self) {
        if self.proc != 0 {
            // SAFETY: any backend may set any latch.
            unsafe { pg_sys::SetLatch(&raw mut (*(self.proc as *mut PGPROC)).procLatch) };
        }
    }

    /// As `pg_terminate_backend`.
    pub fn terminate(self) {
        if self.is_alive() {
            // SAFETY: a system call with plain arguments.
            unsafe { libc::kill(self.pid, libc::SIGTERM) };
        }
    }

    /// The start of the backend's latest statement, if the server tracks that.
    pub fn statement(self) -> Option<i64> {
        let status = (self.status != 0).then_some(self.status as *const PgBackendStatus)?;
        // SAFETY: a word of shared memory, which its backend may be writing.
        let start = unsafe { (&raw const (*status).st_activity_start_timestamp).read_volatile() };
        (start != 0).then_some(start)
    }

    /// What can be seen of the backend, if it is waiting for its client.
    pub fn waiting_for_client(self) -> Option<Activity> {
        const READ_OR_WRITE: [u32; 2] = [
            WaitEventClient::WAIT_EVENT_CLIENT_READ,
            WaitEventClient::WAIT_EVENT_CLIENT_WRITE,
        ];
        let status = (self.status != 0).then_some(self.status as *const PgBackendStatus)?;
        // SAFETY: words of shared memory. A change count that is even and the same afterwards
        // shows that the backend was not writing them meanwhile.
        unsafe {
            let changes = || {
                fence(Ordering::Acquire);
                let count = (&raw const (*status).st_changecount).read_volatile();
                fence(Ordering::Acquire);
                count
            };
            let before = changes();
            if before % 2 != 0 || !READ_OR_WRITE.contains(&wait_event(self.proc as *mut PGPROC)) {
                return None;
            }
            let is_idle = matches!(
                (&raw const (*status).st_state).read_volatile(),
                BackendState::STATE_IDLEINTRANSACTION
                    | BackendState::STATE_IDLEINTRANSACTION_ABORTED
            );
            let since = (&raw const (*status).st_state_start_timestamp).read_volatile();
            let activity = Activity {
                idle_since: is_idle.then_some(since),
                statement: self.statement(),
                progress: self.processor_time().wrapping_add(before.into()),
            };
            (changes() == before).then_some(activity)
        }
    }

    /// The backend's processor time in nanoseconds. Unlike its status, that also moves within
    /// one statement that talks to its client, such as COPY.
    fn processor_time(self) -> i64 {
        // SAFETY: system calls that write to these two variables.
        #[cfg(target_os = "linux")]
        unsafe {
            let mut clock = 0;
            let mut time = std::mem::zeroed::<libc::timespec>();
            if libc::clock_getcpuclockid(self.pid, &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
            {
                return time.tv_sec * 1_000_000_000 + time.tv_nsec;
            }
        }
        0
    }
}

/// # Safety
/// `proc` is null or one of the server's.
unsafe fn wait_event(proc: *mut PGPROC) -> u32 {
    if proc.is_null() {
        return 0;
    }
    // SAFETY: a word of shared memory, which its backend may be writing.
    unsafe { (&raw const (*proc).wait_event_info).read_volatile() }
}

/// Whether the transaction or subtransaction is still open.
pub fn is_running(xid: u32) -> bool {
    // SAFETY: any XID may be asked about.
    unsafe { pg_sys::TransactionIdIsInProgress(xid.into()) }
}

/// The backend that runs this transaction or subtransaction.
pub fn running(xid: u32) -> Option<Pid> {
    // SAFETY: the parents of a transaction that was running during this statement are on record.
    let find =
        || unsafe { pg_sys::BackendXidGetPid(pg_sys::SubTransGetTopmostTransaction(xid.into())) };
    is_running(xid).then(find).filter(|pid| *pid != 0)
}

/// The backends that this one waits for, as `pg_blocking_pids` gives them.
pub(super) fn all_blocking(pid: Pid) -> Vec<Pid> {
    // SAFETY: the function takes an integer and returns an array of them.
    let ask =
        || unsafe { pgrx::direct_function_call(pg_sys::pg_blocking_pids, &[Some(pid.into())]) };
    temporarily(ask).unwrap_or_default()
}

/// [`all_blocking`], less a wait for one of beehive's mutexes. No backend waits for a beehive lock
/// while it holds one of those.
pub fn blocking(pid: Pid) -> Vec<Pid> {
    // SAFETY: the lookup takes any pid.
    let event = unsafe { wait_event(pg_sys::BackendPidGetProc(pid)) };
    let for_mutex = pg_sys::PG_WAIT_LOCK | pg_sys::LockTagType::LOCKTAG_USERLOCK;
    let for_locks = pg_sys::PG_WAIT_LOCK..=pg_sys::PG_WAIT_LOCK | bindings::LAST_LOCKTAG_TYPE;
    if !for_locks.contains(&event) || event == for_mutex {
        return Vec::new();
    }
    all_blocking(pid)
}
