//! The caller's transaction: its state, how it commits, and transactions within and after it.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::{self, SyncCommitLevel};

use super::bindings;
use super::report::keeping_errors;
use super::scope::Scope;

/// A subtransaction's id. Ids rise in the order in which subtransactions begin, so a rollback to a
/// savepoint undoes one id and every greater one.
pub type SubId = pg_sys::SubTransactionId;

pub fn subtransaction() -> SubId {
    bindings::GetCurrentSubTransactionId()
}

/// Whether this is the XID of this transaction, or of a part of it that has not been rolled back.
pub(super) fn is_own(xid: u32) -> bool {
    bindings::TransactionIdIsCurrentTransactionId(xid.into())
}

/// Whether this is the XID of the innermost open subtransaction, or of the transaction if none is.
pub fn is_current(xid: u32) -> bool {
    bindings::GetCurrentTransactionIdIfAny().into_inner() == xid
}

/// Whether the client has sent other statements of this transaction in the same pipeline.
pub fn is_in_pipeline() -> bool {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::MyXactFlags & pg_sys::XACT_FLAGS_PIPELINING as c_int != 0 }
}

pub fn has_transaction_id() -> bool {
    bindings::GetTopTransactionIdIfAny().into_inner() != 0
}

pub fn is_read_only() -> bool {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::XactReadOnly }
}

/// The end of the last WAL that this transaction wrote, or zero.
pub fn wal_position() -> u64 {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::XactLastRecEnd }
}

/// Makes sure that the transaction has written WAL. The server waits for a standby only at the
/// commit of one that has, and has a transaction id too.
pub fn write_some_wal() {
    let mut nothing = 0_u8;
    // SAFETY: replay ignores this kind of record. Its one byte lasts until it is inserted.
    unsafe {
        if wal_position() == 0 {
            pg_sys::XLogBeginInsert();
            pg_sys::XLogRegisterData((&raw mut nothing).cast(), 1);
            pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8);
        }
    }
}

/// Does for WAL written after the commit what the server does for that of a transaction with no
/// id: leaves it to the WAL writer, and starts the next transaction with none.
pub fn leave_to_wal_writer(end: u64) {
    // SAFETY: the position is that of a record, and the variable is this backend's.
    unsafe {
        pg_sys::XLogSetAsyncXactLSN(end);
        pg_sys::XactLastRecEnd = 0;
    }
}

/// Returns once the WAL up to `end` is on disk.
pub fn flush_wal(end: u64) {
    // SAFETY: the server refuses a position past what has been written.
    unsafe { pg_sys::XLogFlush(end) };
}

/// Makes the commit that is under way wait for the disk, and for a synchronous standby.
pub fn force_flush() {
    // SAFETY: a plain variable of this backend.
    if unsafe { pg_sys::synchronous_commit }
        < SyncCommitLevel::SYNCHRONOUS_COMMIT_REMOTE_FLUSH as c_int
    {
        super::server_setting::set_local(c"synchronous_commit", c"on");
    }
}

/// Runs `work` in a subtransaction, which is rolled back unless it returns `Ok(true)`.
/// No table or scan can be used both inside and outside it.
pub fn all_or_nothing<E>(work: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
    // SAFETY: the subtransaction is ended on every path, also after a server error, and the
    // caller's memory context and resource owner are put back, as PL/pgSQL does it.
    unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        let owner = pg_sys::CurrentResourceOwner;
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let outer = Scope::begin();
        let result = catch_unwind(AssertUnwindSafe(work));
        outer.resume();
        pg_sys::CurrentMemoryContext = memory;
        if matches!(result, Ok(Ok(true))) {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        pg_sys::CurrentMemoryContext = memory;
        pg_sys::CurrentResourceOwner = owner;
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// The server's permission for the current call, a procedure's, to commit.
pub struct MayCommit(pub(super) Scope);

/// Commits, runs `pause` with no snapshot, and goes on in a new transaction. This is for a
/// procedure that may commit. No table or scan that was open before can be used afterwards.
pub fn between_transactions(permission: &mut MayCommit, pause: impl FnOnce()) {
    permission.0.assert_current();
    Scope::begin();
    permission.0 = Scope::current();
    // SAFETY: the server has allowed this call to commit. The SPI connection is closed here, or by
    // the abort after an error, which may be that of a deferred trigger.
    unsafe {
        pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as c_int);
        keeping_errors(|| bindings::SPI_commit());
        pg_sys::SPI_finish();
        pause();
        pg_sys::EnsurePortalSnapshotExists();
    }
}

/// Runs `work` in a transaction of its own, as the backend exits. Its commit waits for nothing.
pub fn last_transaction(work: impl FnOnce()) {
    Scope::begin();
    // SAFETY: the steps by which the server drops temporary tables at the same moment.
    unsafe {
        assert!(pg_sys::proc_exit_inprogress);
        pg_sys::AbortOutOfAnyTransaction();
        pg_sys::StartTransactionCommand();
        // At SERIALIZABLE a snapshot could be waited for.
        pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as c_int;
        with_snapshot(work);
        Scope::begin();
        super::server_setting::set_local(c"synchronous_commit", c"off");
        pg_sys::CommitTransactionCommand();
    }
}

/// Runs `work` with a snapshot. Outside a statement there is none, and the server needs one to read
/// or remove a value that is stored out of line.
pub fn with_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the snapshot is popped here, or by the abort after an error.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}
