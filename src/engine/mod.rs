//! Carrying out the rules: checking access, writing, waiting, and the work that is due when the
//! caller's transaction commits or rolls back.

pub mod access;
mod acquisition;
mod attend;
mod balance;
mod call;
pub mod cleanup;
mod commit;
mod deadlock;
mod decide;
mod evict;
mod follow;
pub mod guards;
mod history;
mod hooks;
mod intents;
mod jobs;
mod keeper;
pub mod nodes;
mod past_holds;
mod paths;
mod patience;
mod requests;
pub mod reset;
mod serve;
mod sets;
mod standbys;
mod take;
mod transaction;
mod wait;

pub use attend::attend;
pub use balance::balance;
pub use call::Call;
pub use commit::is_any_commit_unconfirmed;
pub use decide::Rules;
pub use follow::follow;
pub use history::StoredHistory;
pub use hooks::HOOKS;
pub use jobs::Tries;
pub use patience::Patience;
pub use standbys::is_waited_for;
