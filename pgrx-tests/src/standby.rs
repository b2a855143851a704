//! Streaming standbys.

use crate::{APP, Database, Sandbox, Server, ServerBuilder, eventually, output_of};

/// Whether a primary's commits wait for its standby.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    /// They do.
    Synchronous,
    /// They do not.
    Asynchronous,
}

impl Server {
    /// Starts a streaming standby that has this server's settings and environment.
    pub fn standby(&self, replication: Replication) -> Server {
        self.standby_with(replication, |standby| standby)
    }

    /// Starts a streaming standby whose settings or environment differ from this server's.
    pub fn standby_with(
        &self,
        replication: Replication,
        adjust: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Server {
        let sandbox = Sandbox::new();
        let source = format!("host=127.0.0.1 port={} user=postgres", self.port());
        output_of(sandbox.command(self.bin().join("pg_basebackup")).args([
            "--pgdata=data",
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            "--dbname",
            &source,
        ]));
        sandbox.write("data/standby.signal", "");

        let mut standby = Server::around(sandbox, adjust(self.options.clone()));
        let name = format!("standby_{}", standby.port());
        standby.configure(
            "primary_conninfo",
            &format!("{source} application_name={name}"),
        );
        // Once promoted, it must not wait for the standby that its primary had.
        standby.configure("synchronous_standby_names", "");
        standby.start();

        let state = match replication {
            Replication::Asynchronous => "async",
            Replication::Synchronous => {
                self.configure("synchronous_standby_names", &name);
                self.reload();
                "sync"
            }
        };
        self.connect().wait_until(&format!(
            "SELECT EXISTS (SELECT FROM pg_stat_replication
             WHERE application_name = '{name}' AND state = 'streaming' AND sync_state = '{state}')"
        ));
        standby
    }

    /// Waits until this standby has replayed all that `primary` has flushed so far.
    pub fn catch_up_with(&self, primary: &Server) {
        let flushed = primary.connect().text("SELECT pg_current_wal_flush_lsn()");
        self.connect()
            .wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{flushed}'"));
    }

    /// Commits on `primary` until this standby predicts the same pause for [`APP`]. PostgreSQL notes
    /// when WAL arrives only while replay keeps up with it, so a new standby may have all the WAL and
    /// not yet know that it is in touch.
    pub fn get_in_touch_with(&self, primary: &Server) {
        eventually("the standby knows that it is in touch", || {
            (primary.connect()).run("SELECT pg_logical_emit_message(true, 'news', '')");
            self.catch_up_with(primary);
            self.database(APP).predicted_pause() == primary.database(APP).predicted_pause()
        });
    }

    /// Promotes this standby, and waits until it takes writes.
    pub fn promote(&self) {
        let mut admin = self.connect();
        assert!(admin.is("SELECT pg_promote(wait => false)"));
        eventually("the standby is promoted", || {
            !admin.is("SELECT pg_is_in_recovery()")
        });
    }
}

impl Database {
    /// For how many seconds a standby that is promoted now would pause, by this server's report.
    pub fn predicted_pause(&self) -> i64 {
        (self.connect()).int("SELECT (beehive_report() #> '{failover,pause}')::bigint")
    }
}
