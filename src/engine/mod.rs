//! Carrying out the rules: checking access, writing, waiting, and seeing the transaction through.

pub mod access;
pub mod cleanup;
mod deadlock;
mod evict;
pub mod guards;
mod keeper;
pub mod nodes;
mod session;
mod sleep;
mod take;
mod transaction;
mod wait;

pub use session::Session;
pub use sleep::Patience;

use crate::pg::hooks::Hooks;

pub const HOOKS: Hooks = Hooks {
    before_commit: || transaction::before_commit().map_err(|error| error.report(None)),
    before_prepare: || transaction::before_prepare().map_err(|error| error.report(None)),
    after_transaction: transaction::after_end,
    after_rollback_of: transaction::after_rollback_of,
    after_message: || crate::board::attached().map_or((), |board| board.note_listening()),
    at_disconnect: keeper::free_kept_holds,
};
