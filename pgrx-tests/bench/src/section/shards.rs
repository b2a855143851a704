//! A round of `beehive_balance`, in which each member of a group calls once.

use beehive_tests::Database;

use super::postgres;
use crate::client::Sql;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};
use crate::series::{Series, grouped};
use crate::turn::timed;

/// Releases what is to be drained, and counts what is kept.
const BALANCE: &str =
    "SELECT count(*) FILTER (WHERE state = 'keep' OR NOT beehive_release(name, $3))
    FROM beehive_balance($1, $2, $3, lease => '1 hour')";

struct Group {
    sql: Sql,
    name: String,
    /// As an array literal.
    shards: String,
    members: Vec<String>,
    share: i64,
}

impl Group {
    fn settled(database: &Database, shards: u32, members: u32) -> Self {
        let name = format!("group-{shards}");
        let names = Vec::from_iter((0..shards).map(|index| format!("{name}/{index}")));
        let mut group = Self {
            sql: Sql::connect(database),
            shards: format!("{{{}}}", names.join(",")),
            members: (0..members).map(|at| format!("{name}-{at}")).collect(),
            share: (shards / members).into(),
            name,
        };
        for _ in 0..2 {
            group.round();
        }
        group
    }

    /// Whether each member has its share.
    fn round(&mut self) -> bool {
        let kept = self.members.iter().map(|member| {
            let reply = self.sql.call(BALANCE, &[&self.name, &self.shards, member]);
            reply.number()
        });
        kept.filter(|kept| *kept != self.share).count() == 0
    }
}

pub fn run(options: &Options, report: &mut Report) {
    const SIZES: [(u32, u32); 2] = [(1000, 10), (10_000, 100)];
    let (_server, database) = postgres();
    let mut groups = SIZES.map(|(shards, members)| Group::settled(&database, shards, members));
    let round = |group: &mut Group| timed(|| assert!(group.round())).as_secs_f64();
    let rounds = Vec::from_iter((0..options.rounds).map(|_| groups.each_mut().map(round)));

    let columns = ["a round, ms", "a call, ms", "a name in a call, µs"];
    let mut table = Table::new("A round of beehive_balance in an even group", columns);
    let [small, large] = [0, 1].map(|at| {
        let (shards, members) = SIZES[at];
        let scaled = |factor: f64| Series::from_iter(rounds.iter().map(|it| it[at] * factor));
        let (per_call, names) = (1.0 / f64::from(members), f64::from(shards));
        let figures = [1e3, 1e3 * per_call, 1e6 * per_call / names].map(scaled);
        table.row(
            &format!("{} names, {members} members", grouped(shards)),
            &figures,
        );
        let [.., per_name] = figures;
        per_name
    });
    report.table(table);
    let what = "beehive_balance, time for a name: among 10,000 ÷ among 1,000";
    report.target(what, large.over(&small), AtMost(2.0));
}
