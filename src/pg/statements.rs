//! The server calling back after each statement.
//!
//! The hooks are installed only in a connection that needs them. Every statement of the
//! application passes through them, so they call the next hook directly: pgrx's guard would
//! change that statement's errors. Their frames have nothing to drop when an error jumps over them.

use std::ffi::c_char;
use std::sync::OnceLock;

use pgrx::pg_sys::{
    self, DestReceiver, NodeTag, ParamListInfo, PlannedStmt, ProcessUtilityContext,
    QueryCompletion, QueryDesc, QueryEnvironment,
};

use super::report::boundary;

unsafe extern "C-unwind" {
    fn standard_ExecutorEnd(query: *mut QueryDesc);
    fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        is_read_only: bool,
        context: ProcessUtilityContext::Type,
        parameters: ParamListInfo,
        environment: *mut QueryEnvironment,
        destination: *mut DestReceiver,
        completion: *mut QueryCompletion,
    );
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statement {
    /// `DISCARD ALL`, by which a pooler hands the connection to its next client.
    DiscardAll,
    Other,
}

struct Chain {
    after_statement: fn(Statement),
    next_utility: pg_sys::ProcessUtility_hook_type,
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

/// From now on, has the function called after each utility statement that succeeds, nested ones
/// too. Only the first function that is given counts.
pub fn call_after_utilities(after_statement: fn(Statement)) {
    // SAFETY: plain variables of this backend. The library is never unloaded.
    CHAIN.get_or_init(|| unsafe {
        Chain {
            after_statement,
            next_utility: (&raw mut pg_sys::ProcessUtility_hook).replace(Some(utility)),
        }
    });
}

static NEXT_EXECUTOR_END: OnceLock<pg_sys::ExecutorEnd_hook_type> = OnceLock::new();

/// From now on, has the function of [`call_after_utilities`] called after each query too.
pub fn call_after_queries() {
    // SAFETY: as above.
    let install = || unsafe { (&raw mut pg_sys::ExecutorEnd_hook).replace(Some(executor_end)) };
    NEXT_EXECUTOR_END.get_or_init(install);
}

impl Chain {
    /// # Safety
    /// As for [`boundary`].
    unsafe fn notify(&self, statement: Statement) {
        // SAFETY: as the caller promises.
        unsafe {
            boundary(|| {
                (self.after_statement)(statement);
                Ok(())
            });
        }
    }
}

unsafe extern "C-unwind" fn executor_end(query: *mut QueryDesc) {
    let next = NEXT_EXECUTOR_END.get().copied().flatten();
    // SAFETY: this is the entry point, and it passes the server's own argument on.
    unsafe {
        next.unwrap_or(standard_ExecutorEnd)(query);
        if let Some(chain) = CHAIN.get() {
            chain.notify(Statement::Other);
        }
    }
}

unsafe extern "C-unwind" fn utility(
    statement: *mut PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: ProcessUtilityContext::Type,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
    destination: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    let Some(chain) = CHAIN.get() else { return };
    // SAFETY: this is the entry point, and it passes the server's own arguments on. The command is
    // read as what its tag says.
    unsafe {
        let command = (*statement).utilityStmt;
        let discards_all = pgrx::is_a(command, NodeTag::T_DiscardStmt)
            && (*command.cast::<pg_sys::DiscardStmt>()).target == pg_sys::DiscardMode::DISCARD_ALL;
        chain.next_utility.unwrap_or(standard_ProcessUtility)(
            statement,
            text,
            is_read_only,
            context,
            parameters,
            environment,
            destination,
            completion,
        );
        chain.notify(match discards_all {
            true => Statement::DiscardAll,
            false => Statement::Other,
        });
    }
}
