//! Taking, renewing and giving up leases: alone, in transactions, in races and with bad input.

mod acquiring;
mod bad_arguments;
mod clock;
mod collisions;
mod encodings;
mod errors;
mod expiry;
mod extreme_arguments;
mod holders;
mod installation;
mod isolation;
mod names;
mod races;
mod read_only;
mod refusals;
mod releasing;
mod renewing;
mod retries;
mod reuse;
mod same_holder;
mod savepoints;
mod signatures;
mod sizes;
mod tokens;
mod transactions;
mod views;

use beehive_tests::rivals;

/// The seconds from a hold's last renewal to its expiry, as a column of `beehive_locks`.
const TERM: &str = "round(extract(epoch FROM expires_at - renewed_at))";
