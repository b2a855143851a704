//! The beginning and the end of a call from SQL.

use super::{Call, access, cleanup, standbys, transaction};
use crate::error::{Error, Result};
use crate::pg::table::Access;

impl Call {
    pub fn reading<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(&mut Self::new(Access::Read))
    }

    /// Runs work that may write. If it does, it also takes a step of the cleanup, and waits until
    /// a failover would outlast what it has granted.
    pub fn writing<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        access::require_writable()?;
        if transaction::is_committing() {
            return Err(Error::InCommitHook);
        }
        let mut call = Self::new(Access::Write);
        let result = work(&mut call)?;
        if let Some(rows_added) = call.rows_added.get() {
            cleanup::step_if_due(&call, rows_added, call.records_added.get());
            call.close();
            standbys::raise_ceiling(&transaction::exposure())?;
        }
        Ok(result)
    }
}
