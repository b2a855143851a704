//! docs/managed.md on two servers: one has beehive, and the other has the data and no extension.

use beehive_tests::{Database, POSTGRES, Psql, Server};

use crate::page::{Page, run_as};

/// The page's servers after its set-up, and the blocks that a holder runs.
struct Deployment {
    locks: Database,
    data: Database,
    set_up_locks: String,
    acquire: String,
    deposit: String,
    unlock: String,
    lock_server: Server,
    _managed_server: Server,
}

impl Deployment {
    fn new() -> Self {
        let mut page = Page::open("docs/managed.md");
        let set_up_locks = format!("\\set password secret\n{}", page.under("The lock server"));
        let (lock_server, managed_server) = (Server::new(), Server::new());
        let locks = lock_server.database(POSTGRES);
        run_as(&locks, POSTGRES, &set_up_locks);

        let mut provider = managed_server.connect();
        provider.run("CREATE ROLE app LOGIN");
        provider.run("CREATE DATABASE shop OWNER app");
        let data = managed_server.database("shop");
        let accounts = "CREATE TABLE accounts AS SELECT 1 AS id, 0 AS balance";
        run_as(&data, "app", accounts);
        run_as(&data, "app", &page.under("The fence"));

        let [acquire, deposit, unlock] = ["Writing under a lock"; 3].map(|it| page.under(it));
        assert_eq!(page.rest(), [""; 0], "these blocks were not run");
        Self {
            locks,
            data,
            set_up_locks,
            acquire,
            deposit,
            unlock,
            lock_server,
            _managed_server: managed_server,
        }
    }

    fn on_lock_server(&self, node: &str, sql: &str) -> String {
        run_as(&self.locks, "app", &format!("\\set node {node}\n{sql}"))
    }

    /// Takes the lock for a node, and returns its token.
    fn acquire(&self, node: &str) -> String {
        self.on_lock_server(node, &self.acquire)
    }

    /// Lets the node's lease run out, as it would during a pause.
    fn expire(&self, node: &str) {
        let shorten = "SELECT beehive_renew('ledger', :'node', lease => '1 ms')";
        self.on_lock_server(node, shorten);
    }

    /// A connection to the managed database, of the holder that has this token.
    fn writer(&self, token: &str) -> Psql {
        let mut psql = Psql::start(&self.data).with("token", token);
        psql.run("SET SESSION AUTHORIZATION app;");
        psql
    }

    /// The deposit up to and including its `fence`, and the rest.
    fn deposit_in_halves(&self) -> (&str, &str) {
        let update = self.deposit.find("UPDATE").expect("a write");
        self.deposit.split_at(update)
    }

    #[track_caller]
    fn assert_deposit_fails(&self, token: &str, sqlstate: &str) {
        let mut writer = self.writer(token);
        writer.send(&self.deposit);
        assert_fails(&mut writer, sqlstate);
    }

    fn balance(&self) -> i64 {
        self.data.connect().int("SELECT balance FROM accounts")
    }
}

#[track_caller]
fn assert_fails(writer: &mut Psql, sqlstate: &str) {
    let error = writer.try_reply().expect_err("the write is refused");
    assert!(error.contains(sqlstate), "{error}");
}

#[test]
fn a_stale_holder_is_refused_once_its_successor_has_written() {
    let it = Deployment::new();
    let stale = it.acquire("a");
    it.writer(&stale).run(&it.deposit);
    it.expire("a");
    let current = it.acquire("b");

    // The page admits this: the managed database has not heard of the successor yet.
    it.writer(&stale).run(&it.deposit);
    it.writer(&current).run(&it.deposit);
    it.assert_deposit_fails(&stale, "55000");
    assert_eq!(it.balance(), 30);

    it.writer(&current).run(&it.deposit);
    it.on_lock_server("b", &it.unlock);
    it.writer(&it.acquire("a")).run(&it.deposit);
    it.assert_deposit_fails(&current, "55000");
    // A wait for the lock that runs out gives NULL for a token.
    it.assert_deposit_fails("NULL", "23502");
    assert_eq!(it.balance(), 50);
}

#[test]
fn a_stale_holder_that_races_its_successors_first_transaction_is_refused() {
    let it = Deployment::new();
    let (fence, write) = it.deposit_in_halves();
    let mut stale = it.writer(&it.acquire("a"));
    let mut repeatable = it.writer(&it.acquire("a"));
    repeatable.run("SET default_transaction_isolation = 'repeatable read';");
    it.expire("a");
    let mut current = it.writer(&it.acquire("b"));

    current.run(fence);
    stale.block(&it.data, &it.deposit);
    repeatable.block(&it.data, &it.deposit);
    current.run(write);
    assert_fails(&mut stale, "55000");
    assert_fails(&mut repeatable, "40001");
    assert_eq!(it.balance(), 10);
}

#[test]
fn a_holder_that_freezes_behind_the_fence_is_ended_and_its_write_undone() {
    let it = Deployment::new();
    let mut frozen = it.writer(&it.acquire("a"));
    it.expire("a");
    let mut current = it.writer(&it.acquire("b"));

    let uncommitted = it.deposit.strip_suffix("COMMIT;").expect("a commit");
    frozen.run(uncommitted);
    current.block(&it.data, &it.deposit);
    // The page's timeout is in force, and is shortened so that the test need not wait for it.
    let timeout = "idle_in_transaction_session_timeout";
    assert_eq!(frozen.run(&format!("SHOW {timeout};")), "30s");
    frozen.run(&format!("SET LOCAL {timeout} = '1 ms';"));
    current.reply();
    assert_eq!(it.balance(), 10);
}

#[test]
fn the_tokens_of_an_empty_replacement_for_the_lock_server_pass_the_fence() {
    let mut it = Deployment::new();
    let old = it.acquire("a");
    it.writer(&old).run(&it.deposit);

    it.lock_server = Server::new();
    it.locks = it.lock_server.database(POSTGRES);
    run_as(&it.locks, POSTGRES, &it.set_up_locks);
    it.writer(&it.acquire("b")).run(&it.deposit);
    it.assert_deposit_fails(&old, "55000");
    assert_eq!(it.balance(), 20);
}
