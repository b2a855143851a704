//! Whether the synchronous standby has a commit, and what to do if the wait for it was cancelled.

use std::ffi::{c_char, c_int};

use beehive_rules::Micros;
use beehive_rules::time::MILLISECOND;
use pgrx::pg_sys::{self, SyncCommitLevel};

use super::report::Report;
use super::{bindings, text};

/// Whether `synchronous_standby_names` is set.
pub fn has_synchronous_standby() -> bool {
    // SAFETY: a setting is null or a C string.
    !unsafe { text::borrow_c(pg_sys::SyncRepStandbyNames) }.is_empty()
}

/// How many confirmations `synchronous_standby_names` asks for, and how many names it has.
pub fn synchronous_standby_counts() -> Option<(usize, usize)> {
    // SAFETY: it is null or the parsed setting, which changes only between statements.
    let config = unsafe { pg_sys::SyncRepConfig.as_ref() }?;
    Some((config.num_sync as usize, config.nmembers as usize))
}

pub(super) fn wal_level() -> pg_sys::WalLevel::Type {
    // SAFETY: a plain variable.
    unsafe { pg_sys::wal_level as _ }
}

/// Whether the WAL has what logical decoding needs.
pub fn may_be_decoded() -> bool {
    wal_level() >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL
}

/// How far a standby must have got with the WAL.
#[derive(Clone, Copy)]
pub enum Confirmation {
    Written = pg_sys::SYNC_REP_WAIT_WRITE as isize,
    Flushed = pg_sys::SYNC_REP_WAIT_FLUSH as isize,
}

/// Whether commits wait for a synchronous standby that has yet to confirm the WAL up to `end`.
pub fn is_unconfirmed(end: u64, needed: Confirmation) -> bool {
    // SAFETY: the walsenders' shared state always exists. Its words are read whole.
    unsafe {
        let confirmed = (&raw const (*pg_sys::WalSndCtl).lsn[needed as usize]).read_volatile();
        // Commits go by the checkpointer's copy of the setting.
        let status = (&raw const (*pg_sys::WalSndCtl).sync_standbys_status).read_volatile();
        pg_sys::max_wal_senders > 0 && end > confirmed && means_required(status)
    }
}

/// Whether the server's status byte says that a synchronous standby is required. The byte was a
/// boolean until the minor releases of May 2025. Since then 1 means "known", and 2 "required". A
/// library may run in an earlier minor release than it was built for.
fn means_required(status: u8) -> bool {
    const FIRST_WITH_FLAGS: [i32; 3] = [150_013, 160_009, 170_005];
    let is_boolean = || {
        // SAFETY: it takes a C string, and returns one.
        let version = unsafe {
            text::from_c(pg_sys::GetConfigOption(
                c"server_version_num".as_ptr(),
                false,
                false,
            ))
        };
        let version = version.and_then(|it| it.parse::<i32>().ok()).unwrap_or(0);
        (FIRST_WITH_FLAGS.iter()).any(|first| version / 100 == first / 100 && version < *first)
    };
    u32::from(status) & pg_sys::SYNC_STANDBY_DEFINED != 0
        || (status == 1 && has_synchronous_standby() && is_boolean())
}

/// A position in the WAL that is past all that was committed before the server last started or was
/// promoted.
pub fn end_of_earlier_eras() -> u64 {
    // A start follows a checkpoint, also after crash recovery. A promotion does not wait for one.
    // SAFETY: both read shared state, and the timeline need not be asked for.
    unsafe { pg_sys::GetRedoRecPtr().max(pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut())) }
}

/// The end of the WAL of the transaction that has just committed.
pub fn end_of_last_commit() -> u64 {
    // SAFETY: a plain variable of this backend.
    unsafe { pg_sys::XactLastCommitEnd }
}

/// What `synchronous_commit` has a commit wait for from the standby, if anything.
pub fn confirmation_awaited() -> Option<Confirmation> {
    // SAFETY: a plain variable of this backend.
    match unsafe { pg_sys::synchronous_commit } as u32 {
        ..=SyncCommitLevel::SYNCHRONOUS_COMMIT_LOCAL_FLUSH => None,
        SyncCommitLevel::SYNCHRONOUS_COMMIT_REMOTE_WRITE => Some(Confirmation::Written),
        _ => Some(Confirmation::Flushed),
    }
}

/// Waits for the synchronous standby as a commit does, for WAL that belongs to no transaction id.
/// Like a commit's, the wait ends early on a cancel.
///
/// Even under `remote_apply` it waits only for the standby's flush. A standby reports at once that
/// it has applied a commit record, but any other record only with its next periodic report.
pub fn wait_for_standby(end: u64) {
    // SAFETY: the server wants interrupts held off during the wait, which raises no error.
    unsafe {
        pg_sys::InterruptHoldoffCount += 1;
        pg_sys::SyncRepWaitForLSN(end, false);
        pg_sys::InterruptHoldoffCount -= 1;
    }
}

/// Sleeps after a commit, where no error may be raised. Answers false if the backend has been asked
/// to cancel or to exit.
pub fn nap_after_commit(duration: Micros) -> bool {
    let events = (pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH) as c_int;
    // SAFETY: a wait for the time alone needs no latch. The flags are this backend's own.
    unsafe {
        pg_sys::WaitLatch(
            std::ptr::null_mut(),
            events,
            duration / MILLISECOND,
            pg_sys::PG_WAIT_EXTENSION,
        );
        (&raw const pg_sys::QueryCancelPending).read_volatile() == 0
            && (&raw const pg_sys::ProcDiePending).read_volatile() == 0
    }
}

/// Sends the client a fatal error in place of the reply to its commit, and has the backend exit.
///
/// An error cannot be raised once the transaction has committed: the server would try to abort
/// it, and panic. So this does what the server does if it is terminated while it waits for a standby.
pub fn hang_up(report: &Report) {
    let fields = [
        (b'S', Some("FATAL")),
        (b'V', Some("FATAL")),
        (b'C', Some(report.sqlstate)),
        (b'M', Some(report.message.as_str())),
        (b'D', report.detail.as_deref()),
        (b'H', report.hint.as_deref()),
    ];
    let mut body = Vec::new();
    for (code, text) in fields {
        if let Some(text) = text {
            body.push(code);
            body.extend(text::to_c(text).as_bytes_with_nul());
        }
    }
    body.push(0);
    // SAFETY: there is a client if the output goes to one. The rest are plain variables.
    unsafe {
        if pg_sys::whereToSendOutput == pg_sys::CommandDest::DestRemote {
            let mut message = pg_sys::StringInfoData::default();
            pg_sys::pq_beginmessage(&raw mut message, b'E' as c_char);
            pg_sys::pq_sendbytes(&raw mut message, body.as_ptr().cast(), body.len() as c_int);
            pg_sys::pq_endmessage(&raw mut message);
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                (*bindings::PqCommMethods).flush.map(|flush| flush())
            });
        }
        pg_sys::whereToSendOutput = pg_sys::CommandDest::DestNone;
        pg_sys::ProcDiePending = 1;
        pg_sys::InterruptPending = 1;
    }
}
