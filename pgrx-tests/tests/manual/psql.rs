//! The first things that a user tries, typed into real psql processes.

use std::thread;

use beehive_tests::{Database, Process, eventually};

struct Psql(Process);

impl Psql {
    fn open(database: &Database, node: &str) -> Self {
        let mut psql = database.psql();
        psql.args(["--set=ON_ERROR_STOP=0", "--set=VERBOSITY=verbose"]);
        let mut psql = Self(Process::start(psql));
        assert_eq!(psql.say(&format!("SET beehive.node_id = '{node}'")), "");
        psql
    }

    /// Types statements, and returns what psql prints for them, errors included.
    fn say(&mut self, sql: &str) -> String {
        self.0.send(&format!("{sql};\n\\echo (done)"));
        self.0.until("(done)").join("\n")
    }

    fn token(&mut self) -> i64 {
        let token = self.say("SELECT beehive_token('leader')");
        token.parse().unwrap_or_else(|_| panic!("{token:?}"))
    }
}

#[test]
fn a_rival_is_refused_then_takes_over_and_the_late_unlock_names_it() {
    const TRY: &str = "SELECT beehive_try_acquire('leader')";
    let database = Database::new();
    let (mut first, mut second) = (Psql::open(&database, "ant"), Psql::open(&database, "wasp"));

    assert_eq!(first.say(&format!("BEGIN; {TRY}")), "t");
    assert_eq!(second.say(TRY), "f", "behind an uncommitted grant");
    first.say("COMMIT");
    let old_token = first.token();

    let renew = "BEGIN; SELECT beehive_renew('leader') > now() + '4 min'";
    assert_eq!(first.say(renew), "t");
    assert_eq!(second.say(TRY), "f", "behind an uncommitted renewal");
    first.say("COMMIT");
    assert_eq!(first.token(), old_token);

    first.say("SELECT beehive_renew('leader', lease => '200 ms')");
    eventually("the lease runs out", || second.say(TRY) == "t");
    assert!(second.token() > old_token);

    let error = first.say("SELECT beehive_unlock('leader')");
    assert!(error.contains("ERROR:  55000:"), "{error}");
    assert!(error.contains("wasp"), "{error}");
    assert_eq!(second.say("SELECT beehive_is_held('leader')"), "t");
}

#[test]
fn eight_clients_that_count_under_the_lock_lose_no_update() {
    const CLIENTS: i64 = 8;
    const ROUNDS: i64 = 25;
    let database = Database::new();
    let mut admin = database.connect();
    admin.run("CREATE TABLE counter AS SELECT 0 AS value");

    thread::scope(|scope| {
        for client in 0..CLIENTS {
            let mut psql = Psql::open(&database, &format!("client-{client}"));
            scope.spawn(move || {
                for _ in 0..ROUNDS {
                    eventually("it is this client's turn", || {
                        psql.say("SELECT beehive_try_acquire('counter')") == "t"
                    });
                    // Two transactions, so that nothing but the lock keeps them together.
                    let value = psql.say("SELECT value FROM counter");
                    psql.say(&format!("UPDATE counter SET value = {value} + 1"));
                    assert_eq!(psql.say("SELECT beehive_unlock('counter')"), "");
                }
            });
        }
    });
    assert_eq!(admin.int("SELECT value FROM counter"), CLIENTS * ROUNDS);
}
