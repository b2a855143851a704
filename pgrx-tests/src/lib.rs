//! Starts real PostgreSQL servers that have beehive installed, and talks to them.
//!
//! The servers come from the directory named by `BEEHIVE_PG_BIN`, which `make` stages. Most tests
//! need only a database of their own on a server that the whole test binary shares:
//!
//! ```no_run
//! let db = beehive_tests::Database::new();
//! let (mut a, mut b) = (db.node("a"), db.node("b"));
//! assert!(a.is("SELECT beehive_try_acquire('x')"));
//! b.fails("SELECT beehive_renew('x')", "55000");
//! let waiting = b.block("SELECT beehive_acquire('x') > 0");
//! a.run("SELECT beehive_unlock('x')");
//! assert_eq!(waiting.text(), "t");
//! ```
//!
//! A test that restarts, kills or reconfigures a server starts its own [`Server`]. Helpers panic
//! where a test could do nothing else, and say what they were running.

mod app;
mod calls;
mod cases;
pub mod checkout;
mod client;
mod clock;
mod conn;
mod database;
mod eventually;
mod inspect;
mod installation;
mod locks;
mod markdown;
mod namespaces;
mod owner;
mod pending;
mod pgbouncer;
mod port;
mod process;
mod program;
mod psql;
mod race;
mod repack;
mod rivals;
mod roles;
mod sandbox;
mod self_check;
mod server;
mod server_builder;
mod standby;

pub use app::{APP, start};
pub use calls::{HEARTBEAT, RENEW, TRY, UNLOCK, acquire};
pub use cases::for_each;
pub use client::{Ask, Client, ClientKind, News, beehive_program};
pub use clock::FakeClock;
pub use conn::{Conn, literal};
pub use database::Database;
pub use eventually::{PATIENCE, eventually, eventually_some};
pub use inspect::{Inspect, process_status};
pub use installation::{Build, Installation};
pub use locks::{Locks, assert_hinted, assert_mentions, enqueue, user};
pub use markdown::code_blocks;
pub use namespaces::Namespaces;
pub use nix::sys::signal::Signal;
pub use owner::Owner;
pub use pending::Pending;
pub use pgbouncer::PgBouncer;
pub use port::Port;
pub use postgres;
pub use process::Process;
pub use program::{find_program, output_of, pg_bin, signal};
pub use psql::Psql;
pub use race::{race, together};
pub use rivals::{assert_taken_no_sooner, rivals};
pub use roles::{connect_with, role_with};
pub use sandbox::Sandbox;
pub use server::Server;
pub use server_builder::ServerBuilder;
pub use standby::Replication;

/// The superuser of every test server, and the database that each starts with.
pub const POSTGRES: &str = "postgres";

/// PostgreSQL's isolation levels, as `BEGIN ISOLATION LEVEL` takes them.
pub const ISOLATION_LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
