//! PgBouncer, in transaction mode or in session mode.

use crate::{Database, POSTGRES, Port, Sandbox, Signal, eventually, find_program};

/// A pooler in front of one database. Every client is the superuser. Dropping it stops it.
pub struct PgBouncer {
    sandbox: Sandbox,
    pooled: Database,
    _port: Port,
}

impl PgBouncer {
    /// Starts a pooler that lends one of `pool_size` server connections to each transaction.
    pub fn start(database: &Database, pool_size: usize) -> Self {
        Self::in_mode("transaction", database, pool_size)
    }

    /// Starts a pooler that lends one of `pool_size` server connections to each client until it
    /// disconnects, and then resets that connection with `DISCARD ALL`.
    pub fn start_in_session_mode(database: &Database, pool_size: usize) -> Self {
        Self::in_mode("session", database, pool_size)
    }

    fn in_mode(mode: &str, database: &Database, pool_size: usize) -> Self {
        let program = find_program("pgbouncer").expect("pgbouncer is installed");
        let (mut sandbox, port) = (Sandbox::new(), Port::reserve());
        let settings = [
            "[databases]",
            &format!(
                "{} = host=127.0.0.1 port={} user={POSTGRES}",
                database.name(),
                database.port()
            ),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {}", port.number()),
            "unix_socket_dir =",
            "auth_type = any",
            &format!("pool_mode = {mode}"),
            &format!("default_pool_size = {pool_size}"),
            "server_round_robin = 1",
            "server_login_retry = 1",
            "max_client_conn = 500",
            "ignore_startup_parameters = extra_float_digits\n",
        ];
        let file = sandbox.write("pgbouncer.ini", &settings.join("\n"));
        sandbox.spawn(sandbox.command(program).arg(file));

        let pooled = database.through(port.number());
        eventually("PgBouncer takes connections", || {
            assert!(
                sandbox.is_running(),
                "PgBouncer did not start:\n{}",
                sandbox.log()
            );
            pooled.try_connect().is_ok()
        });
        Self {
            sandbox,
            pooled,
            _port: port,
        }
    }

    /// The database as reached through the pooler.
    pub fn database(&self) -> &Database {
        &self.pooled
    }

    /// The pooler's log so far.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.sandbox.stop(Signal::SIGKILL);
    }
}
