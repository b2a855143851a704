//! Jobs that run once a period.

use beehive_tests::{Database, FakeClock, Psql, Server, together};

use super::page;

const HOUR: i64 = 3600;

/// A server on which it is 03:30 in Berlin, mid-month, so that no period ends during a test.
struct Night {
    server: Server,
    db: Database,
    clock: FakeClock,
}

impl Night {
    fn start() -> Self {
        let clock = FakeClock::new();
        let server = Server::builder().clock(&clock).set("fsync", "off").start();
        let db = server.create_database("app");
        let seconds = db
            .connect()
            .int("SELECT extract(epoch FROM '2100-06-15 03:30:01 Europe/Berlin' - now())::bigint");
        let mut night = Self { server, db, clock };
        night.pass(seconds);
        night
    }

    /// A server trusts its wall clock only from one run to the next.
    fn pass(&mut self, seconds: i64) {
        self.server.stop();
        self.clock.step(seconds);
        self.server.start();
    }
}

/// The attempt that a host gets from the recipe's claim, as the variables for its next statement.
fn claim(db: &Database, node: &str) -> Option<Psql> {
    let [claim, ..] = page::crontab();
    let mut host = Psql::node(db, node);
    let answer = host.run(claim);
    let [name, token, _] = Vec::from_iter(answer.split('|')).try_into().unwrap();
    (!name.is_empty()).then(|| host.with("name", name).with("token", token))
}

#[test]
fn one_of_five_hosts_runs_the_job_each_weekday_and_the_history_tells_how_it_went() {
    let [_, finish, fail, history] = page::crontab();
    let mut night = Night::start();
    let winner = |night: &Night| {
        let mut winners = together(5, |_| claim(&night.db, "host"));
        winners.retain(Option::is_some);
        assert_eq!(winners.len(), 1);
        winners.remove(0).unwrap()
    };
    assert_eq!(winner(&night).run(fail), "t");
    night.pass(10);
    // This host dies.
    drop(winner(&night));
    night.pass(HOUR / 2);
    assert_eq!(winner(&night).run(finish), "t");
    assert!(claim(&night.db, "host").is_none());
    night.pass(6 * 24 * HOUR - HOUR / 2);
    assert_eq!(winner(&night).run(finish), "t");

    let mut reader = night.db.connect();
    reader.run("SET TimeZone = 'Europe/Berlin'");
    assert_eq!(
        reader.rows(history),
        [
            "2100-06-15 03:30:00+02|1|host|failed|disk full",
            "2100-06-15 03:30:00+02|2|host|abandoned|NULL",
            "2100-06-15 03:30:00+02|3|host|succeeded|NULL",
            "2100-06-16 03:30:00+02|NULL|NULL|missed|NULL",
            "2100-06-17 03:30:00+02|NULL|NULL|missed|NULL",
            "2100-06-18 03:30:00+02|NULL|NULL|missed|NULL",
            "2100-06-21 03:30:00+02|1|host|succeeded|NULL",
        ]
    );
}

#[test]
fn a_job_in_one_transaction_runs_again_after_an_error_and_commits_once_a_month() {
    let [pay_interest] = page::transactional_job();
    let mut night = Night::start();
    let mut admin = night.db.connect();
    admin.run("CREATE TABLE accounts (balance int CONSTRAINT cap CHECK (balance <= 1000))");
    admin.run("INSERT INTO accounts VALUES (1000)");
    admin.fails(pay_interest, "23514");
    admin.run("ALTER TABLE accounts DROP CONSTRAINT cap");
    for (days, balance) in [(0, 1010), (15, 1010), (1, 1020)] {
        night.pass(days * 24 * HOUR);
        together(5, |_| night.db.connect().run(pay_interest));
        assert_eq!(
            night.db.connect().int("SELECT balance FROM accounts"),
            balance
        );
    }
}
