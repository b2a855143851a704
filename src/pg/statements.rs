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

use super::bindings::{standard_ExecutorEnd, standard_ProcessUtility};
use super::hooks::{Statement, notify};

static NEXT_UTILITY: OnceLock<pg_sys::ProcessUtility_hook_type> = OnceLock::new();

/// From now on, has the hook `after_statement` called after each utility statement that succeeds,
/// nested ones too.
pub fn call_after_utilities() {
    // SAFETY: a plain variable of this backend. The library is never unloaded.
    let install = || unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(utility)) };
    NEXT_UTILITY.get_or_init(install);
}

static NEXT_EXECUTOR_END: OnceLock<pg_sys::ExecutorEnd_hook_type> = OnceLock::new();

/// From now on, has that hook called after each query too.
pub fn call_after_queries() {
    // SAFETY: as above.
    let install = || unsafe { (&raw mut pg_sys::ExecutorEnd_hook).replace(Some(executor_end)) };
    NEXT_EXECUTOR_END.get_or_init(install);
}

unsafe extern "C-unwind" fn executor_end(query: *mut QueryDesc) {
    let next = NEXT_EXECUTOR_END.get().copied().flatten();
    // SAFETY: this is the entry point, and it passes the server's own argument on.
    unsafe {
        next.unwrap_or(standard_ExecutorEnd)(query);
        notify(|hooks| (hooks.after_statement)(Statement::Other));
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
    let next = NEXT_UTILITY.get().copied().flatten();
    // SAFETY: this is the entry point, and it passes the server's own arguments on. The command is
    // read as what its tag says.
    unsafe {
        let command = (*statement).utilityStmt;
        let discards_all = pgrx::is_a(command, NodeTag::T_DiscardStmt)
            && (*command.cast::<pg_sys::DiscardStmt>()).target == pg_sys::DiscardMode::DISCARD_ALL;
        next.unwrap_or(standard_ProcessUtility)(
            statement,
            text,
            is_read_only,
            context,
            parameters,
            environment,
            destination,
            completion,
        );
        let statement = match discards_all {
            true => Statement::DiscardAll,
            false => Statement::Other,
        };
        notify(|hooks| (hooks.after_statement)(statement));
    }
}
