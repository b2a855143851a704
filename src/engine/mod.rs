//! Carrying out the rules: checking access, writing, waiting, and the work that is due when the
//! caller's transaction commits or rolls back.

pub mod access;
mod balance;
mod call;
pub mod cleanup;
mod commit;
mod deadlock;
mod evict;
mod follow;
pub mod guards;
mod history;
mod keeper;
pub mod nodes;
mod paths;
mod patience;
pub mod reset;
mod standbys;
mod take;
mod transaction;
mod wait;

pub use balance::balance;
pub use call::Call;
pub use commit::is_any_commit_unconfirmed;
pub use follow::follow;
pub use patience::Patience;
pub use standbys::is_waited_for;
pub use wait::Rules;

use crate::pg::hooks::{self, Hooks};
use crate::pg::statements::{self, Statement};

pub const HOOKS: Hooks = Hooks {
    before_commit: || transaction::before_commit().map_err(|error| error.report(None)),
    before_prepare: || transaction::before_prepare().map_err(|error| error.report(None)),
    after_transaction: transaction::after_end,
    after_rollback_of: transaction::after_rollback_of,
    after_message: || crate::board::attached().map_or((), |board| board.note_end_of_write()),
    at_disconnect: keeper::at_disconnect,
};

/// Installs a hook that runs after the application's other statements. A connection needs it once
/// it is a node of its own, has a guard or keeps a hold alive.
pub fn watch_statements() {
    statements::call_after_utilities(|statement| {
        if statement == Statement::DiscardAll {
            keeper::at_discard_all();
            crate::identity::start_over();
        }
        // The statement may have begun a remote transaction, which its extension commits from a
        // hook like beehive's. The guards must be checked before that.
        if guards::exist() {
            hooks::move_to_front();
        }
    });
}
